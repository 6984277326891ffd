"""`act`, `eval` and `predict` parse tables with the schema of the training log."""

import io
import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import dqn as package
import numpy as np
import pandas as pd
import pytest
from conftest import ROOT, read_summary, skip_if_sanitized, wait_until
from support.logs import make_synthetic_log

SHORT_RUN_OPTIONS = {"steps": 300, "eval_every": 0, "report": False, "verbose": False}


def run_act(dqn, run, table, name="rows.csv", **csv_options):
    if name.endswith("parquet"):
        table.to_parquet(dqn.directory / name, index=False)
    else:
        table.to_csv(dqn.directory / name, index=False, **csv_options)
    return pd.read_csv(io.StringIO(dqn("act", run, name).stdout), keep_default_na=False)


def generate_table(rng):
    """Returns a log with random column types, whose reward depends on every column."""
    row_count = 360
    choices = {
        "level": rng.normal(size=row_count).round(3),
        "depot": rng.choice(["NYC 1", "LAX 1", "#1", "12B"], row_count),
        "gear": rng.choice([1, 2, 5], row_count),
        "zip": rng.choice([10001, 60601, 90210], row_count),
        "urgent": rng.random(row_count) < 0.5,
        "idle": pd.to_timedelta(rng.integers(200_000, size=row_count), "s"),
    }
    names = rng.choice(list(choices), rng.integers(3, 7), replace=False)
    table = pd.DataFrame({name: choices[name] for name in names})
    signal_sum = sum(np.sign(table[name].rank(pct=True) - 0.5) for name in names)
    table["action"] = rng.choice(["air", "road", "sea"], row_count)
    table["reward"] = signal_sum * table.action.map({"air": 1, "road": 0.1, "sea": -1})
    table["customer"], table["visit"] = np.divmod(np.arange(row_count), 6)
    roles = {"episode": "customer", "step": "visit", "terminated": "end"}
    return table, roles | {"category": [name for name in ("gear", "zip") if name in names]}


@skip_if_sanitized
@pytest.mark.parametrize("seed", range(3))
def test_actions_are_invariant_to_table_order_and_format(dqn, temporary_cwd, seed):
    rng = np.random.default_rng(seed)
    table, roles = generate_table(rng)
    run = package.train(
        data=table, data_columns=roles, frame_stack=1 + seed % 3, **SHORT_RUN_OPTIONS
    )
    expected = run_act(dqn, run.path, table)
    assert expected.action.nunique() > 1
    for name in ("rows.csv", "rows.parquet"):
        rows = rng.permutation(len(table))
        shuffled = table.iloc[rows, rng.permutation(table.shape[1])]
        output = run_act(dqn, run.path, shuffled, name)
        assert list(output.action) == list(expected.action[rows])
        assert list(output.customer) == list(shuffled.customer)
        assert list(run.policy.predict(shuffled)[0]) == list(expected.action[rows])
        q_values = expected.filter(like="q_").to_numpy()[rows]
        assert run.policy.q_values(shuffled) == pytest.approx(q_values, abs=1e-4)


def test_act_returns_one_action_per_row_or_rejects_file(dqn):
    log = make_synthetic_log(40).assign(
        weather=lambda rows: rows.weather.map({"dry": 1, "none": 2, "wet": 5})
    )
    log.to_csv(dqn.directory / "log.csv", index=False, sep=";", decimal=",")
    run = dqn.train("--data", "log.csv", "--data-columns", "category=weather", "--steps", 200)
    table = pd.DataFrame({"customer": ["=a", "b", "c"], "wear": [1.25, 2.25, 3.25], "weather": 5})
    expected = run_act(dqn, run, table)
    assert list(expected.customer) == ["'=a", "b", "c"]
    # "1,250" is ambiguous by itself; the stored decimal separator resolves it.
    ambiguous = run_act(dqn, run, table, sep=";", decimal=",", float_format="%.3f")
    pd.testing.assert_frame_equal(ambiguous, expected)

    header = "customer,wear,weather\n"
    for rows, expected_text in [
        ("a,1,1\nb,,\nc,1,1", ["line 3", '"wear"', "missing"]),
        ("a,1,1\n,,\nc,1,1", ["line 3", "empty"]),
        ("a,1,1\nb,1", ["line 3", '"weather"']),
        ("a,1,1\nb,1,3", ["line 3", '"3"', "never had"]),
    ]:
        (dqn.directory / "rows.csv").write_text(header + rows)
        dqn.assert_rejected("act", run, "rows.csv", expected_text=expected_text)
    with pytest.raises(ValueError, match=r'"3".*never had'):
        package.load(run).predict({"wear": 1, "weather": 3})


def test_empty_line_in_single_column_table_is_missing_value(dqn):
    make_synthetic_log(40).drop(columns="weather").to_csv(dqn.directory / "log.csv", index=False)
    run = dqn.train("--data", "log.csv", "--steps", 20)
    (dqn.directory / "rows.csv").write_text("wear\n1\n2\n\n")
    assert len(dqn("act", run, "rows.csv").stdout.splitlines()) == 3
    (dqn.directory / "rows.csv").write_text("wear\n1\n\n2\n")
    dqn.assert_rejected("act", run, "rows.csv", expected_text=["line 4", "missing cell"])


def test_predict_accepts_array_and_timedelta_columns(dqn, temporary_cwd):
    frame = make_synthetic_log(40)
    frame["wear"] = [np.float32([wear, -wear]) for wear in frame.wear]
    frame["idle"] = pd.to_timedelta(frame.step * 7 % 11, "min")
    run = package.train(data=frame, **SHORT_RUN_OPTIONS)
    expected = run_act(dqn, run.path, frame, "rows.parquet").filter(like="q_").to_numpy()
    assert run.policy.q_values(frame) == pytest.approx(expected, abs=1e-3)
    assert run.policy.q_values(frame.iloc[3]) == pytest.approx(expected[3], abs=1e-3)
    assert run.policy.q_values(frame.iloc[3].to_dict()) == pytest.approx(expected[3], abs=1e-3)


def test_log_columns_match_env_observations_by_name(dqn):
    online_run = dqn.train("cartpole", "--steps", 3000, "--report", "false")
    dqn("eval", online_run, "--record", "played.csv", "--episodes", 30)
    log = pd.read_csv(dqn.directory / "played.csv")
    log.iloc[:, ::-1].to_csv(dqn.directory / "reversed.csv", index=False)
    offline_run = dqn.train("--data", "reversed.csv", "--steps", 500, "--report", "false")
    dqn("eval", offline_run, "--env", "cartpole", "--record", "again.csv", "--episodes", 5)
    recorded_log = pd.read_csv(dqn.directory / "again.csv")
    assert list(package.load(offline_run).predict(recorded_log)[0]) == list(recorded_log.action)


@skip_if_sanitized
def test_policy_trained_on_recorded_masks_respects_them(dqn):
    env_args = ["--env", "gym:Taxi-v4"]
    online_run = dqn.train(*env_args, "--steps", 2000, "--report", "false", "--final-episodes", 2)
    dqn("eval", online_run, "--record", "played.csv", "--episodes", 10)
    log = pd.read_csv(dqn.directory / "played.csv")
    masks = log.filter(like="action_mask").to_numpy()
    assert masks.shape[1] == 6
    assert not masks.all()
    assert "logged_return" in dqn("eval", online_run, "--data", "played.csv", "--json").stdout

    rng = np.random.default_rng(0)
    is_legal = rng.random((3000, 3)) < [1, 0.5, 0.5]
    bandit_log = pd.DataFrame(is_legal * 1).add_prefix("action_mask_").assign(x=rng.random(3000))
    bandit_log["reward"] = bandit_log["action"] = (rng.random((3000, 3)) * is_legal).argmax(1)
    bandit_log.to_csv(dqn.directory / "bandit.csv", index=False)
    run = dqn.train("--data", "bandit.csv", "--data-columns", "terminated=always", "--steps", 3000)
    optimal_actions = (is_legal * [1, 2, 3]).argmax(1)
    assert list(run_act(dqn, run, bandit_log).action) == list(optimal_actions)
    assert list(package.load(run).predict(bandit_log)[0]) == list(optimal_actions)
    low, high = read_summary(run)["estimated_interval"]
    assert low < 1.25 < high < low + 0.3


def list_children(parent):
    children = []
    for status in Path("/proc").glob("[0-9]*/status"):
        with suppress(OSError):
            if f"\nPPid:\t{parent}\n" in status.read_text():
                children.append(int(status.parent.name))
    return children


def test_dataframe_run_stores_only_used_columns_at_startup(dqn):
    script = """
import dqn
from support.logs import make_synthetic_log
frame = make_synthetic_log(40).rename(columns={"reward": "profit"})
frame.insert(0, "email", "someone@example.com")
dqn.train(data=frame, data_columns="ignore=email,reward=7", steps=10**8, out="run", report=False)
"""
    (dqn.directory / "tmp").mkdir()
    paths = os.pathsep.join(sys.path)
    environment = os.environ | {"TMPDIR": str(dqn.directory / "tmp"), "PYTHONPATH": paths}
    with subprocess.Popen(
        [sys.executable, "-c", script], cwd=dqn.directory, env=environment, start_new_session=True
    ) as process:
        wait_until((dqn.directory / "run/summary.json").exists)
        for pid in (*list_children(process.pid), process.pid):
            os.kill(pid, signal.SIGKILL)
    assert list((dqn.directory / "tmp").iterdir()) == []
    for file in (dqn.directory / "run").iterdir():
        assert b"email" not in file.read_bytes()
        assert b"example.com" not in file.read_bytes()
    expected = make_synthetic_log(40).rename(columns={"reward": "profit"})
    stored = pd.read_csv(dqn.directory / "run/data.csv", keep_default_na=False)
    pd.testing.assert_frame_equal(stored, expected)
    dqn("train", "run/config.toml", "--steps", 50, "--out", "again")


@skip_if_sanitized
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("is_tuple", [False, True])
def test_minari_multi_dimensional_actions_are_learned(temporary_cwd, monkeypatch, is_tuple):
    import minari
    from gymnasium import spaces
    from minari.data_collector import EpisodeBuffer

    monkeypatch.setenv("MINARI_DATASETS_PATH", os.path.abspath("datasets"))
    rng, buffers = np.random.default_rng(0), []
    for _ in range(400):
        actions = rng.integers([2, 3], size=(5, 2))
        episode = {
            "observations": rng.random((6, 1), np.float32),
            "actions": tuple(actions.T) if is_tuple else actions,
            "rewards": actions @ [1.0, 1.0],
            "terminations": np.arange(5) == 4,
            "truncations": np.zeros(5, bool),
        }
        buffers.append(EpisodeBuffer(**episode))
    tuple_space = spaces.Tuple([spaces.Discrete(2), spaces.Discrete(3)])
    space = tuple_space if is_tuple else spaces.MultiDiscrete([2, 3])
    dataset = minari.create_dataset_from_buffers(
        "choices/test-v0",
        buffers,
        data_format="arrow",
        observation_space=spaces.Box(0, 1, (1,)),
        action_space=space,
    )
    action = package.train(data=dataset, **SHORT_RUN_OPTIONS | {"steps": 600}).policy.predict(
        [0.5]
    )[0]
    assert list(action) == [1, 2]
    assert space.contains(action)


def test_format_4_offline_run_scores_the_same_and_resumes(dqn):
    """Format 4 parsed this log's depot labels as numbers, and did not detect time limits."""
    run = shutil.copytree(ROOT / "tests/data/format-4-log", dqn.directory / "old")
    expected = pd.read_csv(run / "expected-act.csv")
    output = pd.read_csv(io.StringIO(dqn("act", run, run / "log.csv").stdout))
    pd.testing.assert_frame_equal(output[expected.columns].head(len(expected)), expected, atol=1e-4)
    logged_return = json.loads(dqn("eval", run, "--json").stdout)["logged_return"]
    assert logged_return == pytest.approx(read_summary(run)["logged_return"])
    dqn.resume_from_latest(run, "--steps", 400)
    assert read_summary(run)["updates"] == 400
