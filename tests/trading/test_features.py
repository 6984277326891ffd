"""User-defined feature columns, and evaluation on an extended price file."""

import gzip
import json

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import read_episodes, read_summary, skip_if_sanitized

SHORT_RUN_ARGS = ["--steps", 8000, "--report", "false"]


def generate_market(bar_count=2500, seed=0):
    """`Lead` is correlated with the next bar's return."""
    rng = np.random.default_rng(seed)
    lead = rng.normal(size=bar_count)
    returns = 0.01 * (0.4 * np.roll(lead, 1) + rng.normal(size=bar_count))
    close = pd.Series(100 * np.exp(np.cumsum(returns))).round(4)
    frame = pd.DataFrame({"Date": pd.date_range("2010-01-01", periods=bar_count), "Close": close})
    frame.insert(1, "Open", close.shift(1, fill_value=100))
    return frame.assign(Lead=(5e4 + 1e3 * lead).round(), SMA=close.rolling(20).mean().round(4))


def save_prices(dqn, frame, name="prices.csv"):
    frame.to_csv(dqn.directory / name, index=False)
    return name


def test_features_are_read_and_unused_columns_are_reported(dqn):
    frame = generate_market(300)
    completed = dqn("prices", save_prices(dqn, frame), "--features", "sma,Lead")
    header, first_row, *other_rows = completed.stdout.splitlines()
    assert header.endswith("volume,SMA,Lead")
    assert [float(cell) for cell in first_row.split(",")[-2:]] == [frame.SMA[19], frame.Lead[19]]
    assert len(other_rows) == 280
    assert completed.stderr.count("\n") == 1
    assert "first 19 rows" in completed.stderr
    assert "Lead, SMA" in dqn("train", "--prices", "prices.csv", *SHORT_RUN_ARGS).stderr
    dqn.assert_rejected(
        "train", "--prices", "prices.csv", "--features", "RSI", expected_text='"RSI"'
    )


def test_prices_are_read_from_gzip_parquet_and_windows_1252(dqn):
    frame = generate_market(50)
    expected = dqn("prices", save_prices(dqn, frame)).stdout
    (dqn.directory / "a.csv.gz").write_bytes(gzip.compress(frame.to_csv(index=False).encode()))
    frame.to_parquet(dqn.directory / "a.parquet")
    frame.assign(Close=frame.Close.map("{} €".format)).to_csv(
        dqn.directory / "a.csv", encoding="cp1252"
    )
    for arguments in (["a.csv.gz"], ["a.parquet"], ["a.csv", "--price-encoding", "windows-1252"]):
        assert dqn("prices", *arguments).stdout == expected


def test_only_look_ahead_features_are_rejected(dqn):
    frame = generate_market(600)[["Date", "Close"]]
    close = frame.Close
    leaking_features = {
        "Tomorrow": close.shift(-1),
        "Forward": close.pct_change(5).shift(-5),
        "Move": close.diff().shift(-1),
        "Centred": close.rolling(11, center=True).mean(),
        "Up": (close.shift(-3) > close) * 1,
    }
    causal_features = {
        "Return": close.pct_change(),
        "EMA": close.ewm(span=50).mean(),
        "Lagged": close.shift(40),
        "Strength": close.diff().clip(lower=0).rolling(14).sum()
        / close.diff().abs().rolling(14).sum(),
        "Monday": frame.Date.dt.dayofweek == 0,
        "Flat": 1,
    }
    file = save_prices(dqn, frame.assign(**leaking_features, **causal_features).dropna())
    for name in leaking_features:
        dqn.assert_rejected(
            "train",
            "--prices",
            file,
            "--features",
            f"EMA,{name}",
            expected_text=[f'"{name}"', "future"],
        )
    dqn.train("--prices", file, "--features", ",".join(causal_features), *SHORT_RUN_ARGS)


def test_feature_scaling_uses_only_training_period(dqn):
    frame = generate_market(1017)
    modified_frame = frame.assign(Lead=frame.Lead.where(frame.index < 617, 1e9))
    runs = [
        dqn.train("--prices", save_prices(dqn, prices), "--features", "Lead", *SHORT_RUN_ARGS)
        for prices in (frame, modified_frame)
    ]
    assert read_episodes(runs[0]) == read_episodes(runs[1])
    mean = torch.jit.load(runs[1] / "policy.pt").encoder_mean[-1]
    assert mean == pytest.approx(5e4, abs=300)


def test_extended_file_is_evaluated_on_new_bars_only(dqn):
    frame = generate_market(700)
    run = dqn.train(
        "--prices", save_prices(dqn, frame[:600]), "--features", "Lead", *SHORT_RUN_ARGS
    )

    def evaluate_prices(prices):
        return json.loads(
            dqn("eval", run, "--prices", save_prices(dqn, prices, "new.csv"), "--json").stdout
        )

    expected = evaluate_prices(frame)
    assert (expected["from"], expected["bars"]) == (str(frame.Date[600].date()), 100)
    assert "seen_until" not in expected
    for equivalent_frame in (frame[560:], frame.assign(Open=frame.Open / 2, Close=frame.Close / 2)):
        assert evaluate_prices(equivalent_frame)["agent"] == pytest.approx(
            expected["agent"], rel=1e-4
        )
    assert evaluate_prices(frame[:601])["bars"] == 1
    assert evaluate_prices(frame[:600])["agent"] == read_summary(run)["trading"]["test"]["agent"]
    assert "seen_until" in evaluate_prices(generate_market(700, seed=1))


@skip_if_sanitized
def test_leading_indicator_is_learned(dqn):
    options = [
        "--prices",
        save_prices(dqn, generate_market(4000)),
        "--seed",
        100,
        "--report",
        "false",
    ]
    with_feature, without_feature = (
        read_summary(dqn.train(*options, *extra_args))
        for extra_args in (["--features", "Lead"], [])
    )
    assert with_feature["trading"]["test"]["beats_luck"]
    assert with_feature["eval_return"] > without_feature["eval_return"] + 0.3
