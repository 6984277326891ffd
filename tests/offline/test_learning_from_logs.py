"""Compares conservative Q-learning and its estimate with exact values."""

import io
import json
import os
import signal

import dqn as package
import gymnasium
import numpy as np
import pandas as pd
import pytest
import torch
from conftest import read_evaluations, read_summary, skip_if_sanitized, wait_until
from support.exploration import DeepSeaEnv
from support.logs import ACTIONS, WEATHERS, compute_true_return, make_synthetic_log
from support.pages import HTML_INJECTION, read_health_warnings

SHORT_RUN_ARGS = ["--steps", 4000, "--eval-every", 1000, "--batch-size", 64]
OPTIMAL_RETURN = compute_true_return(lambda wear, weather, q: np.argmax(q))
STATES = pd.DataFrame(
    [(wear + 0.25, weather) for wear in range(5) for weather in WEATHERS],
    columns=["wear", "weather"],
)


def train_on_log(dqn, frame, *options):
    frame.to_csv(path := dqn.directory / f"log-{dqn.run_count}.csv", index=False)
    return dqn.train("--data", path, *SHORT_RUN_ARGS, *options)


def run_act(dqn, run, table=STATES):
    table.to_csv(dqn.directory / "rows.csv", index=False)
    return pd.read_csv(io.StringIO(dqn("act", run, "rows.csv").stdout))


def compute_policy_return(dqn, run):
    actions = run_act(dqn, run).action.map(ACTIONS.index)
    return compute_true_return(lambda wear, weather, q: actions[3 * wear + WEATHERS.index(weather)])


def load_flat_weights(run):
    return torch.cat(
        [parameter.flatten() for parameter in torch.jit.load(run / "policy.pt").parameters()]
    )


@pytest.mark.parametrize(
    ("reward_scale", "head"), [(1e-6, "scalar"), (1e6, "categorical"), (1, "quantile --atoms 8")]
)
def test_policy_improves_on_log_and_interval_covers_true_return(dqn, reward_scale, head):
    log = make_synthetic_log(500, reward_scale=reward_scale)
    run = train_on_log(dqn, log, "--head", *head.split())
    result, true_return = read_summary(run), compute_policy_return(dqn, run)
    assert true_return > 0.97 * OPTIMAL_RETURN
    low, high = np.array(result["estimated_interval"]) / reward_scale
    assert low < true_return < high < low + 0.2 * true_return
    held_out_rows = log[log.episode >= 400]
    discounted_rewards = held_out_rows.reward * 0.99**held_out_rows.step
    assert result["logged_return"] == pytest.approx(discounted_rewards.sum() / 100)
    assert result["gain_interval"][0] > 0
    assert "is better" in result["verdict"]
    assert result["warnings"] == []


def test_policy_stays_within_support_of_narrow_log(dqn):
    """The log never has "run" at high wear, where extrapolation would favour it."""
    log = make_synthetic_log(300, lambda wear: (1, 0, 0) if wear < 2 else (0, 1, 0))
    log.loc[log.action == "service", "reward"] -= 30
    run = train_on_log(dqn, log)
    assert list(run_act(dqn, run, STATES[:9]).action) == ["run"] * 6 + ["service"] * 3
    low, high = read_summary(run)["gain_interval"]
    assert low <= 0 <= high


def test_unsupported_checkpoints_have_no_score_and_no_collapse_warning(dqn):
    log = make_synthetic_log(100, lambda wear: (1, 0, 0) if wear < 3 else (0.97, 0.03, 0))
    run = train_on_log(dqn, log)
    assert 4000 not in read_evaluations(run)
    assert all(score > 40 * log.reward.min() for score in read_evaluations(run).values())
    assert "collapse" not in read_health_warnings(run)


def test_estimate_is_null_without_coverage(dqn):
    run = train_on_log(dqn, make_synthetic_log(100))
    other_log = make_synthetic_log(100, (0, 1, 0))
    other_log.to_csv(dqn.directory / "other.csv", index=False)
    result = json.loads(dqn("eval", run, "--data", "other.csv", "--json").stdout)
    assert result["estimated_return"] is None
    assert result["estimated_interval"] is None and result["gain_interval"] is None


def test_held_out_episodes_do_not_affect_weights_and_resume_is_exact(dqn):
    log, other_log = make_synthetic_log(100), make_synthetic_log(100, seed=1)
    uninterrupted = train_on_log(dqn, log)
    swapped_run = train_on_log(
        dqn, pd.concat([log[log.episode < 80], other_log[other_log.episode >= 80]])
    )
    assert torch.equal(load_flat_weights(uninterrupted), load_flat_weights(swapped_run))
    assert (
        read_summary(uninterrupted)["logged_return"] != read_summary(swapped_run)["logged_return"]
    )

    with dqn.start("train", "--data", "log-0.csv", *SHORT_RUN_ARGS, "--out", "part") as process:
        wait_until((dqn.directory / "part/summary.json").exists)
        process.send_signal(signal.SIGTERM)
    assert read_summary(dqn.directory / "part")["status"] == "stopped"
    dqn("resume", "part")
    assert read_evaluations(dqn.directory / "part") == read_evaluations(uninterrupted)
    assert torch.equal(load_flat_weights(dqn.directory / "part"), load_flat_weights(uninterrupted))
    other_log.to_csv(dqn.directory / "log-0.csv", index=False)
    assert "other data" in dqn("resume", "part", "--steps", 5000, status=2).stderr


def test_act_and_report_escape_column_names_and_labels(dqn, open_report):
    log = (
        make_synthetic_log(200)
        .rename(columns={"wear": HTML_INJECTION})
        .replace({"action": {"run": "=run()"}})
    )
    run = train_on_log(dqn, log)
    table = (
        STATES.rename(columns={"wear": HTML_INJECTION.upper()}).assign(id=range(15)).iloc[:, ::-1]
    )
    output = run_act(dqn, run, table)
    assert list(output.columns) == ["action", "q_=run()", "q_scrap", "q_service", "id"]
    assert set(output.action) == {"'=run()", "service"}
    policy = package.load(run)
    assert output.iloc[:, 1:4].to_numpy() == pytest.approx(policy.q_values(table), rel=1e-4)
    assert policy.predict({HTML_INJECTION: 4.25, "weather": "Wet"})[0] == "service"
    assert policy.predict(table.iloc[14])[0] == "service"
    table.assign(weather="hail").to_csv(dqn.directory / "rows.csv", index=False)
    dqn.assert_rejected("act", run, "rows.csv", expected_text=["line 2", '"hail"'])
    table.drop(columns="weather").to_csv(dqn.directory / "rows.csv", index=False)
    dqn.assert_rejected("act", run, "rows.csv", expected_text='needs a column "weather"')

    page = open_report(run / "report.html")
    held_out_rows = log[log.episode >= 160]
    disagreement_rate = np.mean(policy.predict(held_out_rows)[0] != held_out_rows.action)
    assert (
        f"{100 * disagreement_rate:.3g}% of {len(held_out_rows):,} held-out rows"
        in page.inner_text("#departures")
    )
    assert HTML_INJECTION in page.inner_text("#departures")
    assert "often" in page.inner_text("#coverage")
    assert page.inner_text(".outcome") == read_summary(run)["verdict"]


def test_recorded_log_matches_evaluation_and_trains_policy(dqn):
    online_run = dqn.train("grid", "--seed", 4, "--grid-continuous", "true")
    result = json.loads(
        dqn("eval", online_run, "--record", "played.csv", "--episodes", 70, "--json").stdout
    )
    log = pd.read_csv(dqn.directory / "played.csv")
    assert sorted(log.groupby("episode").reward.sum()) == pytest.approx(sorted(result["returns"]))
    assert (log.terminated | log.truncated).sum() == 70
    action_names = ["up", "down", "left", "right"]
    assert list(run_act(dqn, online_run, log).action.map(action_names.index)) == list(log.action)
    dqn.assert_rejected("eval", online_run, "--record", "played.csv", expected_text="exists")

    offline_run = dqn.train("--data", "played.csv", *SHORT_RUN_ARGS)
    completed = dqn("eval", offline_run, "--env", "grid", "--grid-continuous", "true", "--json")
    assert json.loads(completed.stdout)["mean_return"] > result["mean_return"] - 0.02


class ActionIndexRewardEnv(gymnasium.Env):
    """The reward equals the action index."""

    observation_space = gymnasium.spaces.Box(0, 5, (1,))
    action_space = gymnasium.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        return np.float32([4.25]), {}

    def step(self, action):
        return np.float32([4.25]), float(action), True, False, {}


def test_action_labels_are_matched_by_name(temporary_cwd):
    log = make_synthetic_log(100).rename(columns={"action": "choice"})
    roles = {"action": "choice", "ignore": ["weather"]}
    run = package.train(data=log, data_columns=roles, steps=1500, report=False, verbose=False)
    assert run.policy.predict({"wear": 4.25})[0] == "service"
    with pytest.raises(ValueError, match=r'action "run".*get_action_meanings'):
        package.evaluate(run, env := ActionIndexRewardEnv())
    env.get_action_meanings = lambda: ["service", "scrap", "run"]
    assert package.evaluate(run, env, episodes=2)["mean_return"] == 0
    # The stored column roles apply to another log.
    other_log = make_synthetic_log(30, seed=1).rename(columns={"action": "choice"})
    discounted_rewards = other_log.reward * 0.99**other_log.step
    assert package.evaluate(run, data=other_log)["logged_return"] == pytest.approx(
        discounted_rewards.sum() / 30
    )


def generate_deep_sea_episodes(episode_count):
    """Odd episodes are optimal, and even episodes are random."""
    env, rng = DeepSeaEnv(), np.random.default_rng(0)
    for index in range(episode_count):
        observations, rewards, actions = [env.reset()[0]], [], []
        for _ in range(env.size):
            actions.append(env.forward_actions[observations[-1]] if index % 2 else rng.integers(2))
            next_observation, reward, *_ = env.step(actions[-1])
            observations.append(next_observation)
            rewards.append(reward)
        terminations = [False] * (env.size - 1) + [True]
        yield {
            "observations": observations,
            "actions": actions,
            "rewards": rewards,
            "terminations": terminations,
            "truncations": [False] * env.size,
        }


@skip_if_sanitized
def test_minari_dataset_and_dataframe_are_accepted_as_data(temporary_cwd, monkeypatch):
    import minari
    from minari.data_collector import EpisodeBuffer

    monkeypatch.setenv("MINARI_DATASETS_PATH", os.path.abspath("datasets"))
    buffers = [EpisodeBuffer(**episode) for episode in generate_deep_sea_episodes(10)]
    spaces = {
        "observation_space": DeepSeaEnv.observation_space,
        "action_space": DeepSeaEnv.action_space,
    }
    dataset = minari.create_dataset_from_buffers(
        "trench/mixed-v0", buffers, data_format="arrow", **spaces
    )
    online_run = package.train(
        gymnasium.make("DeepSeaEnv"), data=dataset, steps=3000, verbose=False
    )
    assert online_run.summary["eval_return"] == pytest.approx(0.99)
    offline_run = package.train(data=dataset, steps=2000, verbose=False)
    assert package.evaluate(offline_run, "support.exploration:DeepSeaEnv", episodes=1)[
        "mean_return"
    ] == pytest.approx(0.99)

    frame = make_synthetic_log(60).set_index(["episode", "step"])
    frame["wear"] = [np.array([wear, -wear]) for wear in frame.wear]
    run = package.train(data=frame, steps=500, verbose=False)
    fields = run.policy.metadata["observation"]["fields"]
    assert [field["name"] for field in fields] == ["wear_0", "wear_1", "weather"]
    assert package.resume(run, steps=600, verbose=False).summary["updates"] == 600
