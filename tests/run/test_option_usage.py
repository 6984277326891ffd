"""Every explicit option either affects the run or is rejected."""

import json
import shlex
import subprocess
import sys
import tomllib

import pytest
from conftest import BUILD, read_summary, skip_if_sanitized
from dqn.options import Options
from safetensors.numpy import load_file
from support import logs, prices

# A value for each option that differs from that of every context below.
OVERRIDE_ARGS = f"""
--env-kwargs sutton_barto_reward=True --env-wrappers TimeLimit(7) --env-module absent.py
--python {sys.executable} --env-timeout 500 --envs 3 --frame-stack 2 --history 2
--ignore-parts absent --input-names a,b,c,d --baseline env --metrics absent
--flatten-parts true --grid-size 3 --grid-continuous true --synthetic-inputs 3 --synthetic-side 6
--synthetic-actions 3 --data absent.csv --data-columns ignore=weather --data-dates day-first
--data-decimal point --data-encoding latin-1 --cql-alpha 0.5 --prices absent.csv
--price-columns close=Open,open=Close --price-dates day-first --price-decimal point
--price-encoding latin-1 --price-ticker ABSENT --features Volume --fee 0.01 --slippage 0.01
--shorting true --window 5 --trading-episode 20 --validation-share 0.3 --test-share 0.3
--validation-from 2024-06-01 --test-from 2024-12-20 --periods-per-year 12 --market random-walk
--market-bars 700 --steps 330 --episodes 3 --horizon-steps 150 --horizon-episodes 4
--seed 1 --seeds 2 --init-from absent --checkpoint false --checkpoint-every 100
--report true --tensorboard true --threads 2 --ranks 2 --kernels stock --precision auto
--table-bins 2 --torso board --channels first --recurrent lstm --memory-size 5 --hidden 9
--normalize false --normalize-returns false --bias-init 0.5 --layer-norm false
--conv-layer-norm true --dueling true --noisy true --noisy-sigma 0.1 --head quantile --atoms 7
--risk 0.3 --v-min -50 --v-max 5 --gamma 0.5 --n-step 3 --q-lambda 0.1 --reward-clip 0.001
--lives-terminate true --double false --munchausen true --munchausen-alpha 0.3
--munchausen-temperature 2 --tau 0.5 --target-every 30 --capacity 90 --batch-size 7
--sequence-length 3 --burn-in 1 --warmup 120 --train-every 48 --gradient-steps 3
--replay prioritized --hindsight true --priority-alpha 0.9 --priority-beta 0.9 --loss squared
--huber-delta 1e-4 --quantile-delta 3 --optimizer rmsprop
--optimizer-epsilon 0.1 --lr 0.01 --lr-schedule exponential --lr-end 0.5 --lr-decay 0.3
--clip-norm 1e-4 --weight-average 0.9 --epsilon-start 0.6 --epsilon-end 0.4
--epsilon-schedule exponential --epsilon-decay 0.9 --epsilon-repeat 3
--explorers 2 --prior-scale 1 --eval-every 70 --eval-episodes 3 --eval-envs 2 --eval-time-limit 9
--final-episodes 3 --target-return -1e9 --agent pqn --device cuda
"""
OVERRIDES = dict(zip(*[iter(shlex.split(OVERRIDE_ARGS))] * 2, strict=True))
BASE_ARGS = "--steps 300 --eval-every 100 --report false --tensorboard false --threads 1"
NETWORK_ARGS = "--hidden 8 --batch-size 8"
EPSILON_ARGS = "--epsilon-decay 3"
PQN_ARGS = "--agent pqn --train-every 8 --head gaussian"
EXTENSION_ARGS = (
    "--recurrent gru --memory-size 4 --noisy true --munchausen true --replay prioritized "
    "--head categorical --explorers 3 --optimizer sgd --lr-schedule constant --train-every 8"
)
CONTEXTS = {
    "default": f"default --env cartpole {NETWORK_ARGS} {EPSILON_ARGS}",
    "extras": f"default --env catch {NETWORK_ARGS} {EXTENSION_ARGS}",
    "implicit": f"default --env cartpole {NETWORK_ARGS} {EPSILON_ARGS} --head implicit --atoms 4",
    "pqn": f"default --env cartpole {NETWORK_ARGS} {EPSILON_ARGS} {PQN_ARGS}",
    "tabular": f"tabular {EPSILON_ARGS} --epsilon-schedule linear --epsilon-repeat 9",
    "offline": f"data --data log.csv {NETWORK_ARGS}",
    "prices": f"trading --prices prices.csv {NETWORK_ARGS} --envs 2 --train-every 8",
}
# These flags affect the result only on some machines or inputs. Each maps to the contexts that may
# accept it.
RESULT_NEUTRAL_FLAGS = {
    "--threads": CONTEXTS,
    "--env-timeout": CONTEXTS,
    "--precision": set(CONTEXTS) - {"tabular"},
    **dict.fromkeys(["--data-dates", "--data-decimal", "--data-encoding"], ("offline",)),
    **dict.fromkeys(["--price-dates", "--price-decimal", "--price-encoding"], ("prices",)),
}
# These overrides equal the resolved value in that context: catch has single-channel uint8 images,
# and neither Munchausen nor PQN uses Double DQN.
ALREADY_IN_EFFECT = {"extras": ("--channels", "--normalize", "--double"), "pqn": ("--double",)}


def read_results(run):
    """Returns a run's file names, summary, CSV logs and network weights."""
    results = {"files": sorted(path.name.split(".tfevents")[0] for path in run.iterdir())}
    results |= {key: value for key, value in read_summary(run).items() if "seconds" not in key}
    results |= {
        path.name: path.read_text() for path in [*run.glob("*.csv"), *run.glob("explanation.json")]
    }
    for checkpoint in run.glob("checkpoint.safetensors"):
        tensors = load_file(checkpoint)
        results |= {
            name: tensors[name].tobytes()
            for name in tensors
            if name.startswith(("online", "best", "explorers"))
        }
    return results


def test_overrides_cover_every_option():
    assert {flag[2:].replace("-", "_") for flag in OVERRIDES} == Options.__annotations__.keys() - {
        "out"
    }


@skip_if_sanitized
@pytest.mark.parametrize("context", CONTEXTS)
def test_each_option_changes_run_or_is_rejected(dqn, context):
    logs.make_synthetic_log(30).to_csv(dqn.directory / "log.csv", index=False)
    (dqn.directory / "prices.csv").write_text(prices.format_csv(prices.make_synthetic_bars(400)))
    base_args = [*CONTEXTS[context].split(), *BASE_ARGS.split()]
    reference_run = dqn.train(*base_args)
    expected, config = (
        read_results(reference_run),
        tomllib.loads((reference_run / "config.toml").read_text()),
    )
    overrides = {
        flag: value
        for flag, value in OVERRIDES.items()
        if json.dumps(config.get(flag[2:].replace("-", "_"))).strip('"') != value
        and context not in RESULT_NEUTRAL_FLAGS.get(flag, ())
        and flag not in ALREADY_IN_EFFECT.get(context, ())
    }
    # Train all variants in one process, because process startup takes longer than a run.
    lines = [
        " ".join([*base_args, flag, value, "--out", flag[2:]]) for flag, value in overrides.items()
    ]
    outcomes = subprocess.check_output(
        [BUILD / "probe", "train"], input="\n".join(lines), text=True, cwd=dqn.directory
    ).split()
    accepted_flags = [
        flag for flag, outcome in zip(overrides, outcomes, strict=True) if outcome == "trained"
    ]
    assert len(accepted_flags) > 15
    assert [
        flag for flag in accepted_flags if read_results(dqn.directory / flag[2:]) == expected
    ] == []


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        ("pqn --tau 0.025", ["tau has no effect", "agent dqn"]),
        ("--head implicit --v-max 1.5", ["v_max", "head categorical or gaussian"]),
        ("--head gaussian --loss huber", ["loss", "head scalar"]),
        ("--data log.csv --capacity 500", ["capacity", "an env"]),
        ("--env cartpole --conv-layer-norm true", ["conv_layer_norm", "convolutions"]),
    ],
)
def test_unused_option_error_names_requirement(dqn, arguments, expected_text):
    dqn.assert_rejected("train", *arguments.split(), expected_text=expected_text)


def test_unused_option_in_file_is_allowed_only_at_preset_value(dqn):
    file = dqn.directory / "edited.toml"
    for preset in ("grid", "pqn"):
        file.write_text(dqn("presets", preset).stdout)
        run = dqn.train(file, "--steps", 1100, "--head", "gaussian")
        assert read_results(dqn.train(run / "config.toml")) == read_results(run)
    file.write_text(file.read_text().replace("tau = 0.025", "tau = 0.5"))
    dqn.assert_rejected("train", file, expected_text="tau has no effect")
    file.write_text("noisy_sigma = 0.5\n")
    dqn.assert_rejected("train", file, expected_text="noisy_sigma has no effect")
    dqn.assert_rejected(
        "resume", run, "--python", sys.executable, expected_text="python has no effect"
    )
    dqn.assert_rejected("eval", run, "--fee", 0.1, expected_text="fee has no effect")


def test_prioritized_replay_does_not_change_n_step(dqn):
    options = ["--env", "cartpole", "--steps", 70_000, "--eval-every", 0, "--train-every", 16]
    for replay in ("uniform", "prioritized"):
        run = dqn.train(*options, "--replay", replay)
        assert load_file(run / "checkpoint.safetensors")["normalizer.n_step"] == 2
