"""Log file formats and validation, through `dqn data`."""

import csv
import gzip
import io
import resource
from functools import partial

import numpy as np
import pandas as pd
import pytest
from conftest import skip_if_sanitized
from support.logs import make_synthetic_log

LOG = make_synthetic_log(30)


def read_log(dqn, content, *flags, name="log.csv"):
    text = content.to_csv(index=False) if isinstance(content, pd.DataFrame) else content
    (dqn.directory / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return dqn("data", name, *flags)


def assert_log_rejected(dqn, content, *flags, expected_text):
    text = content.to_csv(index=False) if isinstance(content, pd.DataFrame) else content
    (dqn.directory / "bad.csv").write_text(text)
    dqn.assert_rejected("train", "--data", "bad.csv", *flags, expected_text=expected_text)


def replace_cell(row, column, value):
    frame = LOG.astype({column: object})
    frame.loc[row, column] = value
    return frame


def test_valid_log_round_trips_and_reports_roles(dqn):
    completed = read_log(dqn, LOG)
    output = pd.read_csv(io.StringIO(completed.stdout), keep_default_na=False)
    pd.testing.assert_frame_equal(output[LOG.columns], LOG, check_dtype=False)
    is_last_step = LOG.episode != LOG.episode.shift(-1)
    assert list(output.truncated) == list(is_last_step & ~LOG.terminated)
    assert 'observation "wear", "weather" (3 categories)' in completed.stderr
    assert read_log(dqn, completed.stdout).stdout == completed.stdout


def test_labels_ignore_case_and_trailing_period(dqn):
    modified_log = replace_cell(0, "action", f"{LOG.action[0]}.")
    modified_log.loc[20, "weather"] = f"{LOG.weather[20].upper()}."
    assert read_log(dqn, modified_log).stdout == read_log(dqn, LOG).stdout


def test_layouts_and_formats_give_identical_log(dqn):
    expected, text = read_log(dqn, LOG).stdout, LOG.to_csv(index=False)
    is_first_half = LOG.episode < 15
    start = pd.Timestamp("2024-03-01")
    timestamped_log = LOG.assign(step=start + pd.to_timedelta(np.arange(len(LOG)) * 7, "h"))
    equivalent_logs = [
        LOG.to_csv(sep=";", decimal=",", lineterminator="\r\n"),
        LOG.to_csv(sep="\t", index=False, quoting=csv.QUOTE_ALL),
        LOG.to_string(index=False),
        f"\ufeffMachine log, week 3\n\n{text}\nTotal,,,,,12.5,\nExported by the planner\n",
        LOG[is_first_half].to_csv(index=False) + LOG[~is_first_half].to_csv(index=False),
        LOG.sample(frac=1, random_state=0),
        LOG.rename(columns={"episode": "Episode ID", "action": "ACTION", "terminated": "Terminal"}),
        LOG.assign(terminated=LOG.terminated.map({True: "yes", False: "No"}), blank=None),
        LOG.assign(episode=LOG.episode.map("unit {}".format)).drop(columns="step"),
        LOG.drop(columns="episode"),
        timestamped_log.rename(columns={"step": "logged at"})[::-1],
    ]
    for index, content in enumerate(equivalent_logs):
        assert read_log(dqn, content).stdout == expected, index
    assert read_log(dqn, gzip.compress(text.encode()), name="log.csv.gz").stdout == expected
    assert read_log(dqn, LOG.to_parquet(), name="log.parquet").stdout == expected
    german_log = LOG.rename(columns={"episode": "Maschine", "reward": "Gewinn €"}).assign(Notiz="€")
    flags = ["--data-columns", "episode=maschine,reward=Gewinn €,ignore=No*"]
    encoded = german_log.to_csv(index=False).encode("cp1252")
    assert read_log(dqn, encoded, *flags, "--data-encoding", "windows-1252").stdout == expected
    dqn.assert_rejected("data", "log.csv", *flags, expected_text="--data-encoding")


def test_done_at_maximum_length_is_truncation_unless_time_is_observed(dqn):
    is_last_step = LOG.episode != LOG.episode.shift(-1)
    log = LOG.drop(columns="terminated").assign(done=is_last_step)
    parsed_log = pd.read_csv(io.StringIO(read_log(dqn, log).stdout))
    assert list(parsed_log.truncated) == list(is_last_step & (LOG.step == 39))
    completed = read_log(dqn, log.assign(left=39 - log.step))
    assert pd.read_csv(io.StringIO(completed.stdout)).truncated.sum() == 0


@pytest.mark.parametrize(
    ("content", "expected_text"),
    [
        (replace_cell(7, "wear", None), ["line 9", '"wear"', "missing"]),
        (replace_cell(7, "weather", None), ["line 9", '"weather"', "missing"]),
        (replace_cell(7, "reward", None), ["line 9", '"reward"', "missing"]),
        (replace_cell(7, "action", None), ["line 9", '"action"', "missing"]),
        (replace_cell(7, "wear", "worn"), ["line 9", '"wear"', '"worn"']),
        (replace_cell(7, "terminated", 2), ["line 9", '"terminated"', "true or false"]),
        (replace_cell(7, "terminated", True), ["line 10", '"episode"', "ended on line 9"]),
        (LOG.drop(index=7), ["line 9", '"step"', "rows are missing"]),
        (LOG.assign(episode=LOG.episode % 15), ['"step"', "boundaries are ambiguous", "line 2"]),
        (LOG[["wear", "action", "reward"]], ["line 1", "boundaries are ambiguous"]),
        (LOG.drop(columns="reward"), ["line 1", "reward=NAME"]),
        (LOG.assign(profit=LOG.reward), ["line 2", '"profit"', "leaks the reward"]),
        (LOG.assign(cents=-100 * LOG.reward), ['"cents"', "leaks the reward"]),
        (LOG.assign(so_far=LOG.groupby("episode").reward.cumsum()), ['"so_far"', "running total"]),
        (LOG.assign(score=LOG.groupby("episode").reward.transform("sum")), ['"score"', "whole"]),
        (LOG.assign(later=LOG.wear.shift(-1, fill_value=0)), ['"later"', 'next row\'s "wear"']),
        (LOG.assign(sky=LOG.weather.shift(-1, fill_value="dry")), ['"sky"', "next row"]),
        (LOG.assign(reward=LOG.terminated * 1).drop(columns="terminated"), ["terminated=end"]),
        (LOG[LOG.episode < 2], ["2 episodes"]),
    ],
)
def test_invalid_log_is_reported_with_column_and_line(dqn, content, expected_text):
    assert_log_rejected(dqn, content, expected_text=expected_text)


def test_line_numbers_survive_gzip_and_truncated_rows_are_reported(dqn):
    lines = replace_cell(7, "wear", "worn").to_csv(index=False).splitlines()
    (dqn.directory / "log.csv.gz").write_bytes(gzip.compress("\n\n".join(lines).encode()))
    dqn.assert_rejected("data", "log.csv.gz", expected_text="line 17")
    lines = LOG.to_csv(index=False).splitlines()
    assert_log_rejected(
        dqn,
        "\n".join([*lines[:5], "0,4,1.25,dry,run", *lines[6:]]),
        expected_text=["line 6", "reward"],
    )
    assert "may be truncated" in read_log(dqn, "\n".join([*lines[:-1], lines[-1][:-12]])).stderr


def test_lagged_or_declared_observation_is_not_a_leak(dqn):
    lagged_log = LOG.assign(previous_wear=LOG.wear.shift(1, fill_value=0))
    assert "previous_wear" in read_log(dqn, lagged_log).stdout
    completed = read_log(dqn, LOG.assign(quote=LOG.reward), "--data-columns", "observation=quote")
    assert "quote" in completed.stdout


@skip_if_sanitized
def test_oversized_log_is_rejected_before_loading(dqn):
    wide_frame = pd.DataFrame(np.zeros((1_000_000, 200), np.int8)).add_prefix("x")
    wide_frame.assign(episode=0, action=0, reward=0).to_parquet(dqn.directory / "huge.parquet")
    limit_memory = partial(resource.setrlimit, resource.RLIMIT_AS, (3 << 30, 3 << 30))
    expected_text = ["its column names", "1e+06 rows", "memory"]
    dqn.assert_rejected(
        "train", "--data", "huge.parquet", expected_text=expected_text, preexec_fn=limit_memory
    )


def test_data_columns_flag_can_be_repeated(dqn):
    renamed = LOG.rename(columns={"action": "choice", "reward": "profit"})
    flags = ["--data-columns", "action=choice,step=2", "--data-columns", "reward=profit"]
    assert read_log(dqn, renamed, *flags).stdout == read_log(dqn, LOG).stdout


def test_row_counter_observation_gives_warning(dqn):
    assert "ignore=year" in read_log(dqn, LOG.assign(year=1990 + LOG.step)).stderr
    assert "ignore=year" not in read_log(dqn, LOG.assign(year=1990 + LOG.step // 2)).stderr


@pytest.mark.parametrize("column", ["weather", "note"])
def test_unclosed_quote_is_rejected(dqn, column):
    log = LOG.assign(note="fine")
    log.loc[400, column] = "QUOTE"
    text = log.to_csv(index=False).replace("QUOTE", '"odd')
    assert_log_rejected(
        dqn, text, "--data-columns", "ignore=note", expected_text=["line 402", "never closed"]
    )
