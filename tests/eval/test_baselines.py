"""Compares the baseline and the final episodes with the same seeds played in plain Gymnasium."""

import json
import shutil
import subprocess

import dqn as package
import gymnasium
import numpy as np
import pytest
from conftest import ROOT, read_episodes, read_log_rows, read_summary
from support import logs, stock

STOCK = ["--env", "gym:support.stock:Stock-v0", "--report", "false", "--tensorboard", "false"]
QUIET_OPTIONS = {"report": False, "verbose": False}
T_QUANTILE_19 = 2.093024  # the 0.975 quantile of Student's t, for 20 episodes


def read_final_episodes(run):
    return read_log_rows(run / "final_episodes.csv")


def make_selector(run):
    policy = package.load(run)
    return lambda observation: policy.predict(observation)[0]


@pytest.mark.parametrize("options", [[], ["--envs", 3, "--eval-envs", 7]])
def test_final_episodes_and_comparison_match_plain_gymnasium(dqn, options):
    baseline_args = ["--baseline", "support.stock:order_little", "--metrics", "shortage, absent"]
    run = dqn.train(*STOCK, *options, *baseline_args, "--steps", 600, "--final-episodes", 20)
    rows, summary = read_final_episodes(run), read_summary(run)
    seeds, select_action = [int(row["seed"]) for row in rows], make_selector(run)
    returns, endings, shortages = zip(
        *(stock.play_episode(select_action, seed) for seed in seeds), strict=True
    )
    baseline_returns = [stock.play_episode(stock.order_little, seed)[0] for seed in seeds]
    assert [float(row["return"]) for row in rows] == list(returns)
    assert [float(row["baseline_return"]) for row in rows] == baseline_returns
    differences = np.subtract(returns, baseline_returns)
    unseen_effect = max(np.ptp(returns), np.ptp(baseline_returns)) / 20
    half_width = T_QUANTILE_19 * np.hypot(differences.std(ddof=1) / np.sqrt(20), unseen_effect)
    assert summary["baseline_difference_interval"] == pytest.approx(
        differences.mean() + np.array([-half_width, half_width]), abs=1e-4
    )
    assert summary["baseline_return"] == pytest.approx(np.mean(baseline_returns))
    assert summary["termination_rate"] == pytest.approx(np.mean(endings))
    assert (summary["worst_return"], summary["worst_seed"]) == (
        min(returns),
        seeds[np.argmin(returns)],
    )
    assert summary["metrics"] == {
        "absent": None,
        "shortage": pytest.approx(
            {
                "last": np.mean([steps[-1] for steps in shortages]),
                "sum": np.mean([sum(steps) for steps in shortages]),
                "mean": np.concatenate(shortages).mean(),
                "episodes": 20,
            }
        ),
    }


@pytest.mark.parametrize(
    "task", [STOCK, ["--env", "cartpole", "--history", 1, "--report", "false"]]
)
def test_episode_seed_plays_that_episode_again(dqn, task):
    run = dqn.train(*task, "--steps", 300, "--final-episodes", 6)
    rows = read_final_episodes(run)
    assert len({row["return"] for row in rows}) > 1
    for row in rows[::2]:
        result = json.loads(dqn("eval", run, "--json", "--episode-seed", row["seed"]).stdout)
        assert result["returns"] == [float(row["return"])]


def test_termination_rate_counts_terminations_and_not_time_limits(dqn):
    run = dqn.train(*STOCK, "--steps", 300, "--baseline", "support.stock:order_nothing")
    result = json.loads(dqn("eval", run, "--json", "--episodes", 200).stdout)
    select_action = make_selector(run)
    endings = [stock.play_episode(select_action, seed)[1] for seed in result["episode_seeds"]]
    assert 0 < result["termination_rate"] == np.mean(endings)


def test_short_run_keeps_a_good_baseline_and_longer_one_beats_a_poor_one(dqn):
    options = [*STOCK, "--seeds", 3, "--final-episodes", 50]
    good = dqn.train(*options, "--steps", 1500, "--baseline", "support.stock:order_best")
    for summary in read_summary(good)["runs"]:
        assert (
            summary["baseline_difference"] > 0.05 * summary["baseline_return"]
        )  # which is negative
        assert summary["warnings"][0].startswith(summary["baseline_verdict"])
    poor = dqn.train(*options, "--steps", 8000, "--baseline", "support.stock:order_little")
    for summary in read_summary(poor)["runs"]:
        assert summary["baseline_difference_interval"][0] > 0
        assert not any("baseline" in warning for warning in summary["warnings"])


@pytest.mark.parametrize(
    "options",
    [[], ["--frame-stack", 3], ["--history", 2], ["--recurrent", "gru", "--memory-size", 8]],
)
def test_earlier_run_plays_as_it_does_alone(dqn, options):
    task = ["--env", "cartpole", "--report", "false", "--steps", 500, "--final-episodes", 5]
    earlier = dqn.train(*task, *options, "--seed", 1)
    run = dqn.train(*task, "--history", 1, "--baseline", earlier)
    alone, compared = (json.loads(dqn("eval", path, "--json").stdout) for path in (earlier, run))
    assert compared["baseline_returns"] == alone["returns"] != compared["returns"]
    shutil.rmtree(earlier)
    dqn.assert_rejected("eval", run, expected_text=["baseline", "does not exist", "none"])
    assert "baseline_return" not in json.loads(
        dqn("eval", run, "--json", "--baseline", "none").stdout
    )


def test_resume_is_exact_while_an_earlier_run_acts(dqn):
    task = ["--env", "cartpole", "--report", "false", "--final-episodes", 5]
    earlier = dqn.train(*task, "--steps", 300, "--recurrent", "gru", "--history", 1)
    options = [*task, "--baseline", earlier, "--horizon-steps", 2500, "--frame-stack", 2]
    expected_run, run = dqn.train(*options, "--steps", 2500), dqn.train(*options, "--steps", 705)
    dqn.resume_from_latest(run, "--steps", 2500)
    assert read_episodes(run) == read_episodes(expected_run)
    dqn.assert_rejected("resume", run, "--baseline", "none", expected_text="keeps its baseline")


def test_plugin_method_is_the_default_baseline(dqn):
    source = (ROOT / "docs/examples/corridor.cpp").read_text()
    method = """std::vector<int64_t> baseline_action() const override {
      return {legal(2) ? 2 : has_key_ ? 1 : 0};
    }
    private:"""
    (dqn.directory / "guided.cpp").write_text(source.replace("private:", method))
    (dqn.directory / "dqn").symlink_to(ROOT / "src/env/plugin")
    command = ["c++", "-shared", "-fPIC", "-I.", "guided.cpp", "-o", "guided.so"]
    subprocess.run(command, cwd=dqn.directory, check=True)
    options = ["--env", "./guided.so", "--steps", 1500, "--report", "false"]
    for row in read_final_episodes(dqn.train(*options)):
        step_count = int(row["seed"]) % 8 + 8  # to the key, taking it, and 7 to the door
        assert float(row["baseline_return"]) == pytest.approx(1 - 0.01 * step_count)
    assert "baseline_return" not in read_summary(dqn.train(*options, "--baseline", "none"))


@pytest.mark.usefixtures("temporary_cwd")
@pytest.mark.parametrize("mode", [None, *gymnasium.vector.AutoresetMode])
def test_python_function_gets_the_environments_own_observation(mode):
    env = stock.make_env(layout="dict")
    if mode:
        factories = [lambda: stock.make_env(layout="dict")] * 3
        env = gymnasium.vector.SyncVectorEnv(factories, autoreset_mode=mode)
    options = {"steps": 300, "metrics": ["shortage"], **QUIET_OPTIONS}
    run = package.train(env, baseline=lambda obs: max(2 - obs["stock"], 0), **options)
    run = package.resume(run, steps=450, verbose=False)
    result = package.evaluate(run, episodes=7)
    seeds, select_action = result["episode_seeds"], make_selector(run)
    assert result["baseline_returns"] == [
        stock.play_episode(stock.order_little, seed, layout="dict")[0] for seed in seeds
    ]
    assert result["metrics"]["shortage"]["sum"] == pytest.approx(
        np.mean([sum(stock.play_episode(select_action, s, layout="dict")[2]) for s in seeds])
    )
    assert "baseline_return" not in package.evaluate(run.path, env, episodes=1)
    assert package.evaluate(run, baseline=run.policy, episodes=3)["baseline_difference"] == 0


def test_function_with_a_mask_parameter_gets_the_mask(dqn):
    options = [*STOCK, "--env-kwargs", "masked=True", "--steps", 300, "--final-episodes", 2]
    for row in read_final_episodes(
        dqn.train(*options, "--baseline", "support.stock:order_most_legal")
    ):
        expected, *_ = stock.play_episode(
            lambda observation: min(5 - stock.read_stock(observation), 4), int(row["seed"])
        )
        assert float(row["baseline_return"]) == expected


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        ("--baseline support.stock:order_fraction", ["returned 1.5", "Discrete(5)"]),
        ("--baseline support.stock:absent", ["cannot import", "absent"]),
        ("--baseline support.stock:BEST_LEVEL", "not a function"),
        ("--baseline support.stock:order_most --env-kwargs masked=True", "the mask forbids"),
        ("--baseline env", "no baseline_action"),
        ("--baseline rules:act --env cartpole", "needs a Gymnasium task"),
        ("--metrics text", ["info['text']", "one number"]),
        ("--input-names a,b", "2 names, but the observation has 3"),
        ("--input-names a,b,a", '"a" twice'),
    ],
)
def test_bad_baseline_metric_or_name_is_refused_before_training(dqn, arguments, expected_text):
    dqn.assert_rejected("train", *STOCK, *arguments.split(), expected_text=expected_text)


def test_stored_function_needs_trust(dqn, monkeypatch):
    (dqn.directory / "rules.py").write_text("def act(observation):\n    return 0\n")
    run = dqn.train("--env", "gym:CartPole-v1", "--steps", 100, "--baseline", "rules:act")
    assert "rules" not in (run / "summary.json").read_text()
    assert b"rules.py" not in (run / "policy.pt").read_bytes() + (run / "report.html").read_bytes()
    monkeypatch.setenv("XDG_DATA_HOME", str(dqn.directory / "another user"))
    dqn.assert_rejected("eval", run, expected_text=["--baseline", "--trust"])
    assert "beat" in dqn("eval", run, "--trust").stdout


def test_log_decides_a_promotion(dqn):
    """The first policy clones a log that seldom services. Its successor learns from a wider one."""
    old_log = logs.make_synthetic_log(
        60, lambda wear: (0.9, 0.1, 0) if wear < 4 else (0.05, 0.94, 0.01)
    )
    old_log.to_csv(dqn.directory / "old.csv", index=False)
    logs.make_synthetic_log(600, (0.6, 0.39, 0.01), seed=1).to_csv(
        dqn.directory / "new.csv", index=False
    )
    options = ["--report", "false", "--eval-every", 500]
    earlier = dqn.train("--data", "old.csv", *options, "--steps", 500, "--cql-alpha", 100)
    run = dqn.train(
        "--data",
        "new.csv",
        *options,
        "--steps",
        3000,
        "--init-from",
        earlier,
        "--baseline",
        earlier,
    )

    def compute_true_return(path):
        policy = package.load(path)
        return logs.compute_true_return(
            lambda wear, weather, _: logs.ACTIONS.index(
                policy.predict({"wear": wear + 0.25, "weather": weather})[0]
            )
        )

    summary = read_summary(run)
    low, high = summary["baseline_difference_interval"]
    assert 0 < low < compute_true_return(run) - compute_true_return(earlier) < high
    assert json.loads(dqn("eval", run, "--json").stdout)["baseline_difference"] == pytest.approx(
        summary["baseline_difference"], rel=0.01
    )
    reverse = json.loads(
        dqn("eval", earlier, "--json", "--data", "new.csv", "--baseline", run).stdout
    )
    assert reverse["baseline_difference_interval"][1] < 0
    dqn.assert_rejected(
        "train", "--data", "new.csv", "--baseline", "rules:act", expected_text="earlier run"
    )
