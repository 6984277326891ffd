import csv
import json

import numpy as np
import pytest
import torch
from conftest import list_seed_directories, read_episodes, read_summary, skip_if_sanitized
from support.pages import parse_last_number, read_hover_labels
from support.prices import format_csv, make_synthetic_bars

SHORT_RUN_ARGS = ["--steps", 8000, "--eval-every", 1000]


def train_on_bars(dqn, rows, *options):
    file = dqn.directory / f"=1+1 <b>{dqn.run_count}.csv"
    file.write_text(format_csv(rows))
    return dqn.train("trading", "--prices", file, *SHORT_RUN_ARGS, *options)


def run_reference_backtest(run, rows, first_bar):
    """Reimplements docs/trading.md. Returns the equity, trades, last Q-values and last action."""
    policy, window, fee, slippage = torch.jit.load(run / "policy.pt"), 16, 0.001, 0.0005
    opens, closes = np.array([[row[1], row[4]] for row in rows]).T
    cash, shares, trades = 1, 0, []
    for t in range(first_bar, len(rows)):
        window_closes = closes[t - window : t + 1]
        returns = np.diff(np.log(window_closes))
        features = [
            returns.sum(),
            np.sqrt(np.mean(returns**2)),
            (window_closes[-1] - window_closes.min()) / np.ptp(window_closes),
        ]
        obs = torch.tensor([[*returns, *features, int(shares > 0)]], dtype=torch.float32)
        action = policy.act(obs, torch.tensor([[1, int(shares == 0), int(shares > 0)]])).item()
        if t + 1 == len(rows):
            return cash + shares * closes[t], trades, policy(obs)[0].tolist(), action
        if action == 1:
            price = opens[t + 1] * (1 + slippage)
            cash, shares = 0, cash * (1 - fee) / price
        elif action == 2:
            price = opens[t + 1] * (1 - slippage)
            cash, shares = shares * price * (1 - fee), 0
        if action:
            trades.append(
                (str(rows[t + 1][0].date()), ["Buy", "Sell"][action - 1], pytest.approx(price))
            )


def test_results_match_reference_backtest(dqn, open_report):
    rows = make_synthetic_bars(1017)
    run = train_on_bars(dqn, rows)
    result = read_summary(run)
    assert [period["bars"] for period in result["trading"].values()] == [600, 200, 200]
    equity, trades, _, _ = run_reference_backtest(run, rows, 816)
    assert len(trades) > 2
    assert result["test_return"] == pytest.approx(equity - 1)
    assert result["test_buy_and_hold"] == pytest.approx(
        0.999 * rows[-1][4] / rows[817][1] / 1.0005 - 1
    )
    with open(run / "trades.csv") as file:
        logged_trades = [row for row in csv.DictReader(file) if row["period"] == "test"]
    assert [(row["time"], row["action"], float(row["price"])) for row in logged_trades] == trades
    test_period = result["trading"]["test"]
    assert test_period["random"]["trades"] == test_period["agent"]["trades"] == len(trades)
    assert test_period["periods_per_year"] == 365.25
    assert json.loads(dqn("eval", run, "--json").stdout)["agent"] == test_period["agent"]

    page = open_report(run / "report.html")
    assert not test_period["beats_luck"]
    assert test_period["verdict"] in page.inner_text(".outcome")
    assert "=1+1 <b>0.csv" in page.inner_text("#head .note >> nth=0")
    title, agent_label, *_ = read_hover_labels(page, "equity", logged_trades[1]["time"], 1)
    assert parse_last_number(agent_label) == pytest.approx(
        float(logged_trades[1]["equity"]), rel=1e-5
    ), title
    marker_times = page.evaluate(
        "document.getElementById('prices').data.slice(1).flatMap(t => t.x)"
    )
    assert sorted(marker_times) == [row["time"] for row in logged_trades]

    other_rows = make_synthetic_bars(300, seed=5)
    (dqn.directory / "new.csv").write_text(format_csv(other_rows[::-1], separator=";"))
    equity, _, values, action = run_reference_backtest(run, other_rows, 16)
    evaluation = json.loads(dqn("eval", run, "--prices", "new.csv", "--json").stdout)
    assert evaluation["agent"]["return"] == pytest.approx(equity - 1)
    assert list(evaluation["q"].values()) == pytest.approx(values, abs=1e-6)
    output = dqn("eval", run, "--prices", "new.csv").stdout
    assert all(f"Q({name}) = " in output for name in ("Hold", "Buy", "Sell"))
    assert output.endswith(f"Choice: {['Hold', 'Buy', 'Sell'][action]}\n")


def test_evaluation_on_training_dates_is_flagged(dqn):
    rows = make_synthetic_bars(400)
    run = train_on_bars(dqn, rows)
    for name, bars in [("whole.csv", make_synthetic_bars(400, seed=1)), ("later.csv", rows[-60:])]:
        (dqn.directory / name).write_text(format_csv(bars))
    validation_end = read_summary(run)["trading"]["validation"]["to"]
    assert validation_end in dqn("eval", run, "--prices", "whole.csv").stdout
    assert "seen_until" not in json.loads(
        dqn("eval", run, "--prices", "later.csv", "--json").stdout
    )
    assert "seen_until" not in json.loads(dqn("eval", run, "--json").stdout)


def test_held_out_period_does_not_affect_weights(dqn):
    rows, other_rows = make_synthetic_bars(1017), make_synthetic_bars(1200, seed=9)
    split_args = ["--test-from", rows[817][0].date()]
    runs = [
        train_on_bars(dqn, rows),
        train_on_bars(dqn, rows[:817] + other_rows[817:1017]),
        train_on_bars(dqn, rows[:817] + other_rows[817:], *split_args),
    ]
    control_run = train_on_bars(dqn, rows[:300] + other_rows[300:1017])
    weights = [list(torch.jit.load(run / "policy.pt").parameters()) for run in [*runs, control_run]]
    assert [all(map(torch.equal, weights[0], parameters)) for parameters in weights] == [
        True
    ] * 3 + [False]
    assert len({read_summary(run)["test_buy_and_hold"] for run in runs}) == 3


def test_validation_period_does_not_affect_training(dqn):
    rows = make_synthetic_bars(1017)
    assert read_episodes(train_on_bars(dqn, rows)) == read_episodes(
        train_on_bars(dqn, rows[:617] + make_synthetic_bars(1017, 9)[617:])
    )


def test_resume_is_exact_and_rejects_changed_prices(dqn):
    rows = make_synthetic_bars(500)
    uninterrupted = train_on_bars(dqn, rows, "--shorting", "true")
    resumed = train_on_bars(
        dqn, rows, "--shorting", "true", "--steps", 3008, "--horizon-steps", 8000
    )
    dqn("resume", resumed, "--steps", 8000)
    assert (resumed / "trades.csv").read_text() == (uninterrupted / "trades.csv").read_text()
    (dqn.directory / "=1+1 <b>1.csv").write_text(format_csv(make_synthetic_bars(500, seed=1)))
    dqn.assert_rejected("resume", resumed, "--steps", 9000, expected_text="other prices")


def test_report_flags_agent_without_trades(dqn, open_report):
    constant_bars = [[row[0], 5, 5, 5, 5, 0] for row in make_synthetic_bars(300)]
    run = train_on_bars(dqn, constant_bars, "--fee", 0.2)
    test_period = read_summary(run)["trading"]["test"]
    assert test_period["agent"]["trades"] == 0 and test_period["agent"]["sharpe"] is None
    assert test_period["verdict"] in open_report(run / "report.html", width=390).inner_text(
        ".outcome"
    )


@skip_if_sanitized
def test_synthetic_signal_is_learned(dqn):
    run = dqn.train("trading", "--seed", 100, "--seeds", 4)
    for seed_run in list_seed_directories(run):
        result = read_summary(seed_run)
        assert result["test_return"] > result["test_buy_and_hold"]
        assert result["trading"]["test"]["beats_luck"]
        assert result["warnings"] == []
