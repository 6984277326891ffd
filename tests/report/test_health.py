import json

import numpy as np
import pytest
from conftest import list_seed_directories, read_summary, skip_if_sanitized
from support.pages import read_health_warnings

# A single learner, since a population takes longer and may repair the fault under test.
SINGLE_LEARNER_ARGS = "--gamma 0.99 --head scalar"
DIVERGENT_ARGS = (
    "--env cartpole --steps 30000 --layer-norm false --lr-schedule constant --eval-every 1000 "
    "--head scalar --gamma 1 --tau 1 --double false --n-step 1"
)
SLOW_CATCH_ARGS = (
    "--env catch --lr 1e-3 --lr-schedule constant --eval-episodes 300 --final-episodes 900"
)
RISKY_BANDIT_ARGS = "--env gym:support.tasks:RiskyBanditEnv-v0 --gamma 0.99"


@pytest.mark.parametrize(
    ("arguments", "advice_by_check"),
    [
        ("--env cartpole --steps 10", {"updates": "--steps 20000"}),
        (
            f"--env mountaincar {SINGLE_LEARNER_ARGS} --steps 4000 --epsilon-repeat 1",
            {"rewards": "--explorers 10"},
        ),
        ("--env cartpole --steps 5000 --head scalar --gamma 0", {"horizon": "--gamma 0.99"}),
        (
            f"{RISKY_BANDIT_ARGS} --steps 10000 --head scalar --huber-delta 10",
            {"options": "--huber-delta auto", "one-action": "--huber-delta auto"},
        ),
        (
            f"{RISKY_BANDIT_ARGS} --steps 10000 --head categorical --v-min -10 --v-max 10",
            {"options": "--v-max auto"},
        ),
        (
            DIVERGENT_ARGS,
            {
                "options": "--gamma 0.99",
                "divergence": "--lr 0.0006 --layer-norm true",
                "values": "--double true",
            },
        ),
        ("grid --lr 0.5 --episodes 50", {"dead-units": "--layer-norm true"}),
        (
            f"{SLOW_CATCH_ARGS} {SINGLE_LEARNER_ARGS} --steps 4800 --eval-every 480",
            {"improving": "--steps 20000"},
        ),
        (
            "tmaze --recurrent none",
            {"history": "--recurrent gru", "random": "--recurrent gru"},
        ),
        (
            f"--env gym:FrozenLake-v1 --env-kwargs is_slippery=False {SINGLE_LEARNER_ARGS} "
            "--steps 3000",
            {"same-episodes": "--final-episodes 1"},
        ),
    ],
    ids=lambda value: "+".join(value) if isinstance(value, dict) else "run",
)
def test_checks_warn_on_misconfigured_run(dqn, arguments, advice_by_check):
    stdout = dqn("train", *arguments.split(), "--seed", 100, "--out", "run").stdout
    warnings = read_health_warnings(dqn.directory / "run")
    for check_name, advice in advice_by_check.items():
        assert advice in warnings[check_name]["advice"]
    assert ("history" in warnings) == ("history" in advice_by_check)
    if not warnings.keys() & {"improving", "updates"}:
        assert not any("--steps" in warning["advice"] for warning in warnings.values())
    messages = [
        warning["finding"] + (f" Try {warning['advice']}." if warning["advice"] else "")
        for warning in warnings.values()
    ]
    assert read_summary(dqn.directory / "run")["warnings"] == messages
    assert all(f"Warning: {message}\n" in stdout for message in messages)


@pytest.mark.parametrize(
    ("source", "lag", "signal_variance", "expected_length"),
    [
        ("observation", 0, 0, None),
        ("observation", 3, 5 / 8, 4),
        ("action", 2, 6 / 8, 2),
        ("time", 0, 1, 1),
    ],
)
def test_history_gain_matches_variance_of_hidden_signal(
    dqn, source, lag, signal_variance, expected_length
):
    # With gamma 0 the TD error is the hidden signal plus the noise. The actions are uniform.
    arguments = (
        "--env gym:support.hidden_state:HiddenSignalEnv --steps 16000 --seed 100 --gamma 0 "
        "--head scalar --train-every 32 --epsilon-start 1 --epsilon-end 1 --epsilon-repeat 1 "
        "--eval-every 0 --final-episodes 10 --report false"
    )
    run = dqn.train(*arguments.split(), "--env-kwargs", f"source='{source}', lag={lag}")
    result = read_summary(run)
    expected_gain = signal_variance / (signal_variance + 1)
    assert result["evidence"]["history_gain"]["mean"] == pytest.approx(expected_gain, abs=0.08)
    if expected_length:
        assert result["warnings"][0].endswith(f"Try --history {expected_length}.")
    else:
        assert not any("--history" in warning for warning in result["warnings"])


def test_only_large_overestimation_warns(dqn):
    run = dqn.train("--env", "cartpole", *SINGLE_LEARNER_ARGS.split(), "--steps", 3000)
    summary = read_summary(run)
    for predicted, lead_over_random, is_warning_expected in [
        (30, 100, True),
        (15, 100, False),
        (-30, 100, False),
        (30, 3000, False),
    ]:
        summary["evidence"].update(predicted=predicted, earned=10, earned_size=10, gap_error=1)
        summary["evidence"]["over_random"]["mean"] = lead_over_random
        (run / "summary.json").write_text(json.dumps(summary))
        dqn("report", run)
        assert ("values" in read_health_warnings(run)) == is_warning_expected


@skip_if_sanitized
def test_random_walk_gives_no_profit_and_warns_on_most_seeds(dqn):
    arguments = ["--market", "random-walk", "--steps", 8000, "--eval-every", 2000]
    arguments += ["--train-every", 4, "--batch-size", 32]  # enough updates for a verdict
    directory = dqn.train("trading", *arguments, "--seed", 100, "--seeds", 20, "--report", "false")
    results = [read_summary(run) for run in list_seed_directories(directory)]
    log_returns = np.log1p([result["test_return"] for result in results])
    assert len(set(log_returns)) > 10
    assert log_returns.mean() - 2.093 * log_returns.std(ddof=1) / np.sqrt(20) <= 0

    warnings = [
        warning
        for result in results
        for warning in result["warnings"]
        if "no better than random" in warning
    ]
    # The check is a test at the 5% level, so 5 or more of 20 seeds pass it with probability 0.003.
    assert len(warnings) >= 16
    assert not any("--steps" in warning for warning in warnings)


def test_run_without_rewards_warns_first_and_scores_zero(dqn):
    # Holes separate the start from the goal, so no seed finds a reward.
    env_args = ["--env", "gym:FrozenLake-v1", "--env-kwargs", "desc=['SFH', 'FHH', 'HHG']"]
    run = dqn.train(*env_args, *SINGLE_LEARNER_ARGS.split(), "--steps", 3000)
    result = read_summary(run)
    assert result["warnings"][0].startswith(read_health_warnings(run)["rewards"]["finding"])
    assert result["eval_return"] == result["evidence"]["earned"] == 0


def test_optimal_high_variance_policy_has_correct_statistics_and_no_warning(dqn):
    arguments = f"{RISKY_BANDIT_ARGS} --head scalar --steps 10000 --final-episodes 4000"
    result = read_summary(dqn.train(*arguments.split(), "--seed", 100, "--report", "false"))
    assert result["warnings"] == []
    low, high = result["eval_interval"]
    assert low < 200 < high
    assert high - low == pytest.approx(2 * 1.96 * 600 / 4000**0.5, rel=0.1)
    assert result["random_return"] == pytest.approx(150, abs=30)
    assert result["success_rate"] == pytest.approx(result["eval_return"] / 2000)


def test_policy_collapse_is_detected(dqn):
    init_args = ["--init-from", dqn.train("grid"), "--steps", 3000, "--eval-every", 50]
    run = dqn.train("grid", *init_args, "--warmup", 200, "--lr", 0.5)
    assert "collapse" in read_health_warnings(run)
    assert read_summary(run)["eval_return"] == pytest.approx(0.95)


def test_single_episode_evaluation_gives_unknown_verdicts(dqn, open_report):
    completed = dqn("train", "cartpole", "--steps", 5000, "--final-episodes", 1, "--out", "run")
    assert "in a single episode" in completed.stdout
    assert dqn("eval", "run", "--episodes", 1).stdout.startswith("Return of a single episode")
    page = open_report(dqn.directory / "run/report.html")
    assert "in a single episode" in page.inner_text("main")
    verdicts = {check["name"]: check["verdict"] for check in page.evaluate("data.health")}
    assert [verdicts[name] for name in ("random", "values", "improving")] == ["unknown"] * 3


# `scripts/bench verdicts` runs the slower presets.
@pytest.mark.parametrize("preset", ["grid", "tabular", "cartpole"])
def test_presets_give_no_warnings(dqn, preset):
    directory = dqn.train(preset, "--seed", 100, "--seeds", 2, "--report", "false")
    assert [read_summary(run)["warnings"] for run in list_seed_directories(directory)] == [[], []]
    assert read_summary(directory)["warnings"] == []
