"""Transition, bandit and multi-file logs, through `dqn data`."""

import gzip
import io
import os
import zipfile

import numpy as np
import pandas as pd
import pytest
from support.logs import ACTIONS, make_synthetic_log

LOG = make_synthetic_log(30)


def read_log(dqn, frame, *flags):
    frame.to_csv(dqn.directory / "log.csv", index=False)
    return dqn("data", "log.csv", *flags)


def parse_output(completed):
    return pd.read_csv(io.StringIO(completed.stdout), keep_default_na=False, na_values=[""])


def assert_log_rejected(dqn, frame, *flags, expected_text):
    frame.to_csv(dqn.directory / "bad.csv", index=False)
    dqn.assert_rejected("data", "bad.csv", *flags, expected_text=expected_text)


def add_next_columns(log):
    next_rows = log.groupby("episode")[["wear", "weather"]].shift(-1)
    return log.assign(next_wear=next_rows.wear, next_weather=next_rows.weather)


def test_json_lines_and_typed_parquet_match_csv(dqn):
    expected = read_log(dqn, LOG).stdout
    lines = LOG.to_json(orient="records", lines=True).encode()
    for content in (lines, gzip.compress(lines), LOG.to_json(orient="records").encode()):
        (dqn.directory / "log.jsonl").write_bytes(content)
        assert dqn("data", "log.jsonl").stdout == expected

    seconds = LOG.step * 90.5 % 700
    flat_log = LOG.assign(pose_0=LOG.step % 7 + 0.5, pose_1=LOG.step % 3 + 0.5, idle=seconds)
    typed_log = LOG.assign(
        pose=list(flat_log[["pose_0", "pose_1"]].to_numpy()), idle=pd.to_timedelta(seconds, "s")
    )
    typed_log.to_parquet(dqn.directory / "log.parquet")
    assert dqn("data", "log.parquet").stdout == read_log(dqn, flat_log).stdout


def test_parquet_timestamps_are_independent_of_local_time_zone(dqn):
    times = pd.date_range("2024-03-30", periods=60, freq="h", tz="Europe/Berlin")
    pd.DataFrame({"time": times, "close": np.arange(60) + 100.0}).to_parquet(dqn.directory / "p.pq")
    outputs = {
        dqn("prices", "p.pq", env=os.environ | {"TZ": zone}).stdout
        for zone in ("UTC", "Asia/Tokyo", "America/Denver")
    }
    assert len(outputs) == 1
    assert "2024-03-29T23:00" in outputs.pop()


def test_multiple_files_and_partitions_form_one_log(dqn):
    expected = read_log(dqn, LOG).stdout
    (dqn.directory / "parts").mkdir()
    (dqn.directory / "parts/_SUCCESS").touch()
    for index, rows in enumerate(np.array_split(np.arange(len(LOG)), 11)):
        part = LOG.iloc[rows, ::-1] if index % 2 else LOG.iloc[rows]
        part.drop(columns="step").to_parquet(
            dqn.directory / f"parts/part-{index}.parquet", index=False
        )
    assert dqn("data", "parts").stdout == expected
    LOG.to_parquet(dqn.directory / "partitioned", partition_cols=["action"], index=False)
    assert dqn("data", "partitioned").stdout == expected

    # Both files number their episodes from 0.
    LOG[LOG.episode < 15].to_csv(dqn.directory / "a.csv", index=False)
    second_log = LOG[LOG.episode >= 15].assign(episode=LOG.episode - 15)
    second_log.to_csv(dqn.directory / "b.csv", index=False, sep=";")
    flags = ["--data", "a.csv", "--data", "b.csv", "--steps", 20]
    completed = dqn("train", *flags, "--out", "run")
    assert f"{len(LOG)} rows in 30 episodes" in completed.stderr
    dqn("resume", "run", "--steps", 30)
    second_log.assign(reward="lost").to_csv(dqn.directory / "b.csv", index=False)
    dqn.assert_rejected("train", *flags, expected_text=["b.csv, line 2", '"lost"'])
    second_log.drop(columns="wear").to_csv(dqn.directory / "b.csv", index=False)
    dqn.assert_rejected("train", *flags, expected_text=["b.csv, line 1", '"wear"', "a.csv"])


def test_corrupt_gzip_and_unsupported_format_are_rejected(dqn):
    compressed = gzip.compress(LOG.to_csv(index=False).encode())
    workbook = io.BytesIO()
    with zipfile.ZipFile(workbook, "w") as archive:
        archive.writestr("xl/workbook.xml", "")
    cases = [(compressed[:length], "truncated") for length in (len(compressed) // 2, -9, -1)]
    cases += [(compressed[:-6] + bytes([compressed[-6] ^ 1]) + compressed[-5:], "corrupt")]
    for content, expected_text in [*cases, (workbook.getvalue(), "xlsx")]:
        (dqn.directory / "file").write_bytes(content)
        for command in ("data", "prices"):
            dqn.assert_rejected(command, "file", expected_text=expected_text)


@pytest.mark.parametrize(
    "labels",
    [
        ["NYC 1", "LAX 1", "NYC 2"],
        ["12B", "14B", "3B"],
        ["12B", "12", "12A"],
        ["#1", "#2", "#3"],
        ["1M", "3M", "6M"],
    ],
)
@pytest.mark.parametrize("flags", [[], ["--data-columns", "category=weather"]])
def test_alphanumeric_labels_are_parsed_as_text(dqn, labels, flags):
    log = LOG.assign(
        weather=LOG.weather.map(dict(zip(["dry", "none", "wet"], labels, strict=True)))
    )
    assert list(parse_output(read_log(dqn, log, *flags)).weather) == list(log.weather)


def test_amounts_with_units_are_parsed_as_numbers(dqn):
    amounts = {"dry": "USD 5", "none": "1.5M", "wet": "2M"}
    output = parse_output(read_log(dqn, LOG.assign(weather=LOG.weather.map(amounts))))
    assert list(output.weather) == list(LOG.weather.map({"dry": 5, "none": 1.5e6, "wet": 2e6}))


def test_next_observations_define_episodes_and_final_observations(dqn):
    transitions = pd.DataFrame(
        {"s": [*range(9), *range(20, 29)], "a": [0, 1] * 9, "r": [1, 0, 2] * 6},
    ).eval("sp = s + 1")
    roles = ["--data-columns", "action=a,reward=r"]
    output = parse_output(read_log(dqn, transitions, *roles))
    assert list(output.s) == [*range(10), *range(20, 30)]
    assert list(output.episode) == [0] * 10 + [1] * 10
    assert list(output.index[output.action.isna()]) == [9, 19]
    renamed_log = transitions.rename(columns={"sp": "after"})
    assert_log_rejected(
        dqn, renamed_log, *roles, expected_text=["next_observation=NAME", "terminated=always"]
    )
    completed = read_log(dqn, renamed_log, *roles, "--data-columns", "next_observation=after")
    pd.testing.assert_frame_equal(parse_output(completed), output)

    assert read_log(dqn, add_next_columns(LOG)).stdout == read_log(dqn, LOG).stdout
    shuffled_log = (
        add_next_columns(LOG).drop(columns=["episode", "step"]).sample(frac=1, random_state=0)
    )
    assert f"{len(LOG)} separate transitions" in read_log(dqn, shuffled_log).stderr
    assert_log_rejected(
        dqn, shuffled_log.drop(columns="next_weather"), expected_text=['"weather"', "no next"]
    )


def generate_chain(seed, time_limit):
    """A random walk that terminates at 10 and is truncated after `time_limit` steps."""
    rng, rows = np.random.default_rng(seed), []
    for episode in range(300):
        state = rng.integers(3)
        for _ in range(time_limit):
            action = rng.choice(3, p=[0.25, 0.3, 0.45])
            next_state = max(state + action - 1, 0)
            rows.append((episode, state, rng.normal(), action, next_state - 1, next_state == 10))
            if (state := next_state) == 10:
                break
    column_names = ["episode", "position", "noise", "action", "reward", "terminated"]
    return pd.DataFrame(rows, columns=column_names)


@pytest.mark.parametrize(("seed", "time_limit"), [(0, 30), (1, 17), (2, 50), (3, 10_000)])
def test_unmarked_time_limit_is_detected_without_false_positives(dqn, seed, time_limit):
    log = generate_chain(seed, time_limit)
    assert list(parse_output(read_log(dqn, log.drop(columns="episode"))).episode) == list(
        log.episode
    )


def test_periodic_counter_is_not_a_time_limit(dqn):
    log = generate_chain(0, 10_000)
    log["hour"] = log.groupby("episode").cumcount() % 24
    assert list(parse_output(read_log(dqn, log.drop(columns="episode"))).episode) == list(
        log.episode
    )


def test_column_that_leaks_action_is_rejected(dqn):
    rng = np.random.default_rng(0)
    dose = LOG.action.map({"run": 10, "service": 25, "scrap": 0}) + rng.normal(0, 0.1, len(LOG))
    assert_log_rejected(dqn, LOG.assign(dose=dose), expected_text=['"dose"', "leaks the action"])
    crew = LOG.action.map({"run": "day", "service": "night", "scrap": "night"})
    assert_log_rejected(dqn, LOG.assign(crew=crew), expected_text=['"crew"', "leaks the action"])

    probability = rng.uniform(0.15, 0.85, 4000)
    action = rng.random(4000) < probability
    bandit_log = pd.DataFrame(
        {"x": probability + 1, "action": action * 1, "reward": rng.random(4000)}
    )
    bandit_log["weight"] = np.where(action, probability, 1 - probability)
    flags = ["--data-columns", "terminated=always"]
    assert_log_rejected(dqn, bandit_log, *flags, expected_text="propensity=weight")
    propensity_log = bandit_log.rename(columns={"weight": "propensity"})
    assert 'propensity  "propensity"' in read_log(dqn, propensity_log, *flags).stderr
    assert_log_rejected(
        dqn, propensity_log.assign(propensity=0.9), *flags, expected_text="not calibrated"
    )
    assert_log_rejected(
        dqn, propensity_log.assign(propensity=0), *flags, expected_text=["line 2", "above 0"]
    )


def test_masks_are_matched_to_actions_and_validated(dqn):
    mask_columns = {f"may_{name}": (LOG.action == name) | (LOG.step % 2 == 0) for name in ACTIONS}
    flags = ["--data-columns", "mask=may_*"]
    output = parse_output(read_log(dqn, LOG.assign(**mask_columns), *flags))
    for index, name in enumerate(sorted(ACTIONS)):
        assert list(output[f"action_mask_{index}"]) == list(mask_columns[f"may_{name}"])
    invalid_log = LOG.assign(**mask_columns | {"may_run": False, "may_service": True})
    assert_log_rejected(dqn, invalid_log, *flags, expected_text="illegal")
