"""Runs the trainer as a child process, which also isolates its LibTorch from the caller's."""

import json
import os
import select
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Any

from . import native
from .env_sources import EnvSource
from .worker_host import WorkerHost

# With these variables, the trainer would join the MPI job that started this program.
MPI_PREFIXES = ("PMI_", "PMIX_", "OMPI_", "HYDRA_", "MPI_LOCAL")
EVENT_PREFIX = b'\x1e{"event"'  # a record separator and the start of JSON; see cli/events.h
INPUT_ERROR_EXIT_CODE = 2


@dataclass
class ProcessResult:
    exit_code: int
    stdout: str
    error_message: str
    env_error: BaseException | None

    def get_error(self) -> BaseException | None:
        if self.env_error is not None or self.exit_code == 0:
            return self.env_error
        is_input_error = self.exit_code == INPUT_ERROR_EXIT_CODE
        return (ValueError if is_input_error else RuntimeError)(self.error_message)


@dataclass
class TrainerProcess:
    """`on_event` gets the trainer's events, and `on_line` the other lines of its stderr."""

    argv: list[str]
    source: EnvSource | None = None
    on_event: Callable[[dict[str, Any]], None] = lambda _: None
    on_line: Callable[[str], None] = lambda line: print(line, file=sys.stderr)
    child: subprocess.Popen[bytes] | None = None
    partial_line: bytes = b""
    error_message: str = ""
    is_stopping: bool = False

    def request_stop(self) -> None:
        """The trainer saves and exits. Unlike SIGINT or SIGTERM, a repeated SIGUSR1 never kills."""
        self.is_stopping = True
        if self.child:
            self.child.send_signal(signal.SIGUSR1)

    def run(self, on_tick: Callable[[], None] = lambda: None) -> ProcessResult:
        """Calls `on_tick` about every 20 ms, and kills the trainer if that raises."""
        environ = {k: v for k, v in native.make_environ().items() if not k.startswith(MPI_PREFIXES)}
        environ["DQN_LISTENER_PID"] = str(os.getpid())
        with ExitStack() as cleanup:
            stdout_file = cleanup.enter_context(tempfile.TemporaryFile())
            host = cleanup.enter_context(closing(WorkerHost(self.source))) if self.source else None
            environ |= host.environ if host else {}
            self.child = child = subprocess.Popen(
                [native.find_executable(), *self.argv],
                stdin=subprocess.DEVNULL,
                stdout=stdout_file,
                stderr=subprocess.PIPE,
                env=environ,
                pass_fds=[host.trainer_socket.fileno()] if host else [],
            )
            cleanup.enter_context(child)
            cleanup.callback(child.kill)
            if self.is_stopping:
                self.request_stop()
            self.poll_until_exit(host, on_tick)
            stdout_file.seek(0)
            stdout = stdout_file.read().decode(errors="replace")
        message = self.error_message or f"the trainer ended with status {child.returncode}"
        env_error = host.errors[0] if host and host.errors else None
        return ProcessResult(child.returncode, stdout, message, env_error)

    def poll_until_exit(self, host: WorkerHost | None, on_tick: Callable[[], None]) -> None:
        assert self.child and self.child.stderr
        pipe, poller = self.child.stderr, select.poll()
        os.set_blocking(pipe.fileno(), False)
        for stream in (pipe, host.socket) if host else (pipe,):
            poller.register(stream, select.POLLIN)

        def read_and_tick() -> None:
            self.parse_stderr(pipe.read() or b"")
            on_tick()

        while self.child.poll() is None:
            if host and host.socket.fileno() in dict(poller.poll(0)):
                host.accept_request(read_and_tick, self.request_stop)
            read_and_tick()
            poller.poll(20)
        self.parse_stderr(pipe.read() or b"")
        if self.partial_line:
            self.parse_stderr(b"\n")

    def parse_stderr(self, data: bytes) -> None:
        *lines, self.partial_line = (self.partial_line + data).split(b"\n")
        for line in lines:
            text, prefix, payload = line.partition(EVENT_PREFIX)
            if text or not prefix:
                self.on_line(text.decode(errors="replace"))
            if prefix:
                event = json.loads(prefix[1:] + payload)
                self.error_message = event.get("message", self.error_message)
                self.on_event(event)


def capture_output(argv: list[str], source: EnvSource | None = None) -> str:
    result = TrainerProcess(argv, source).run()
    if (error := result.get_error()) is not None:
        raise error
    return result.stdout
