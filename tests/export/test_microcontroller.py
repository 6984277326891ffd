"""Runs the C header on a simulated ATmega328P, which has 32 KiB of flash and 2 KiB of SRAM."""

import re
import shutil
import subprocess

import dqn as package
import numpy as np
import pytest
from conftest import SINGLE_LEARNER_ARGS

# Prints the bits of each Q-value, and then how many bytes of the painted stack were overwritten.
PROGRAM = """
#include <avr/interrupt.h>
#include <avr/io.h>
#include <avr/sleep.h>
#include <string.h>
#include "pole.h"

extern unsigned char __heap_start;
volatile float input[POLE_OBS_SIZE] = {0.5f, -1, 0.1f, 0.7f};
static float observation[POLE_OBS_SIZE], values[POLE_ACTIONS];

static void print_number(unsigned long number) {
  for (int shift = 28; shift >= -4; shift -= 4) {
    while (!(UCSR0A & 1 << UDRE0)) continue;
    UDR0 = shift < 0 ? '\\n' : "0123456789abcdef"[number >> shift & 15];
  }
}

static __attribute__((noinline)) int decide(void) {
  pole_q(observation, values);
  return pole_act(observation, 0);
}

int main(void) {
  volatile unsigned char *byte, *const top = (unsigned char *)SP;
  unsigned long bits;
  for (byte = &__heap_start; byte < top; ++byte) *byte = 0xa5;
  for (int i = 0; i < POLE_OBS_SIZE; ++i) observation[i] = input[i];
  const int action = decide();
  for (byte = &__heap_start; *byte == 0xa5; ++byte) continue;
  UCSR0B = 1 << TXEN0;
  for (int a = 0; a < POLE_ACTIONS; ++a) {
    memcpy(&bits, values + a, 4);
    print_number(bits);
  }
  print_number(action);
  print_number(top - byte);
  cli();
  sleep_mode();
}
"""


@pytest.mark.skipif(not shutil.which("simavr"), reason="simavr and gcc-avr are not installed")
@pytest.mark.parametrize("compiler", [["avr-gcc", "-std=c99"], ["avr-g++", "-x", "c++"]])
def test_weights_stay_in_flash_and_stack_is_as_stated(dqn, compiler):
    run = dqn.train("--env", "cartpole", *SINGLE_LEARNER_ARGS, "--steps", 1000, "--report", "false")
    header = package.export(run, dqn.directory / "pole.h").read_text()
    (dqn.directory / "main.c").write_text(PROGRAM)
    flags = ["-Os", "-Wall", "-Werror", "-mmcu=atmega328p", "main.c", "-o", "main.elf"]
    subprocess.run([*compiler, *flags], cwd=dqn.directory, check=True)
    command = ["simavr", "-m", "atmega328p", "-f", "16000000", dqn.directory / "main.elf"]
    output = subprocess.check_output(command, stderr=subprocess.STDOUT, text=True, timeout=60)
    *bits, action, stack_bytes = (int(word, 16) for word in re.findall(r"([0-9a-f]{8})\.", output))
    expected = package.load(run).q_values(np.float32([0.5, -1, 0.1, 0.7]))
    assert np.uint32(bits).view(np.float32) == pytest.approx(expected, rel=1e-4)
    assert action == expected.argmax()
    stated = dict(re.findall(r"#define POLE_(\w+)_BYTES (\d+)L", header))
    assert int(stated["WEIGHT"]) == 4 * len(
        re.findall(r"e[-+]\d+f,(?= -?\d\.|\n)", header.partition("/* Square root")[0])
    )
    assert int(stated["STACK"]) / 2 < stack_bytes <= int(stated["STACK"]) + 200
