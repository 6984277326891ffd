"""Compares the report in headless Chromium with policy.pt and the CSV files."""

import csv
import re
import shlex
import shutil
import signal

import numpy as np
import pytest
import torch
from conftest import ROOT, read_episodes, read_summary, skip_if_sanitized, wait_until
from safetensors.numpy import load_file
from support.pages import HTML_INJECTION, parse_last_number, read_embedded_json, read_hover_labels

# The page rounds to six digits.
DISPLAY_TOLERANCE = {"rel": 2e-5, "abs": 2e-5}


def compute_q_values(run, *observation):
    return torch.jit.load(run / "policy.pt")(torch.tensor([observation]).float())[0].tolist()


def set_slider(page, section, position):
    page.locator(f"#{section} input[type=range]").fill(str(position))
    return page.inner_text(f"#{section} output")


def read_action_values(page):
    return [float(text) for text in page.locator("#playback .action .value").all_text_contents()]


def test_grid_report_matches_policy_and_log(dqn, open_report):
    run = dqn.train("grid", "--seed", 5)
    page = open_report(run / "report.html")
    assert f"{read_summary(run)['steps']:,} steps" in page.inner_text(".outcome")
    assert "earns 0.95 an episode, by a shortest path of 6 steps" in page.inner_text(".outcome")

    rows = read_episodes(run)
    returns = [float(row["return"]) for row in rows]
    for target_episode in (7, 120, 333):
        title, *lines = read_hover_labels(page, "return", target_episode, 0.5)
        episode = int(title)
        assert abs(episode - target_episode) <= 1  # the width of one pixel
        expected = [returns[episode - 1], np.mean(returns[max(0, episode - 50) : episode])]
        assert [parse_last_number(line) for line in lines] == pytest.approx(
            expected, **DISPLAY_TOLERANCE
        )
    page.select_option("#curves select", "steps")
    for chart in ("loss", "epsilon"):
        title, line = read_hover_labels(page, chart, int(rows[9]["step"]), float(rows[9][chart]))
        assert int(title.replace(",", "")) == int(rows[9]["step"])
        assert parse_last_number(line) == pytest.approx(float(rows[9][chart]), rel=1e-5)

    for chart, row, column in [("cells", 0, 0), ("cells", 2, 3), ("surface", 1.5, 2.5)]:
        lines = read_hover_labels(page, chart, column, row)[1:5]
        assert [line.split(":")[0] for line in lines] == ["up", "down", "left", "right"]
        expected = compute_q_values(run, row / 3, column / 3)
        assert [parse_last_number(line) for line in lines] == pytest.approx(
            expected, **DISPLAY_TOLERANCE
        )
    page.select_option("#landscape select", index=1)
    error = page.evaluate("document.getElementById('cells').data[0].z[0][0]")
    assert error == pytest.approx(max(compute_q_values(run, 0, 0)) - 0.7285, abs=1e-4)

    cell = np.array([0, 0])
    for step in range(6):
        assert set_slider(page, "playback", step).startswith(f"step {step} of 6")
        expected = compute_q_values(run, *cell / 3)
        assert read_action_values(page) == pytest.approx(expected, **DISPLAY_TOLERANCE)
        cell += {"down": (1, 0), "right": (0, 1)}[page.inner_text(".chosen .name")]
    assert set_slider(page, "playback", 6) == "step 6 of 6, return 0.95: the episode has ended"
    page.click("#playback button")
    page.locator("#playback output", has_text=re.compile("step [1-5] ")).wait_for()


def test_snapshot_matches_policy_of_run_ending_at_same_step(dqn, open_report):
    options = ["grid", "--eval-every", 0, "--horizon-steps", 1000]
    page = open_report(dqn.train(*options, "--steps", 1000) / "report.html")
    assert set_slider(page, "landscape", 10).startswith("step 320,")
    expected = compute_q_values(dqn.train(*options, "--steps", 320), 1 / 3, 2 / 3)
    displayed_values = [
        parse_last_number(line) for line in read_hover_labels(page, "cells", 2, 1)[1:5]
    ]
    assert displayed_values == pytest.approx(expected, **DISPLAY_TOLERANCE)


@pytest.mark.parametrize("variant", ["", "--dueling true --head categorical"])
def test_vector_task_report_shows_slices_playback_and_replay(dqn, open_report, variant):
    run = dqn.train("cartpole", "--steps", 8000, "--capacity", 3200, *variant.split())
    page = open_report(run / "report.html", width=390)
    snapshot = read_embedded_json(run / "report.html", "snapshots")["portrait"]
    slices = snapshot["slices"]
    page.get_by_label("Across").select_option("spin")
    page.get_by_label("Up").select_option("position")
    ticks = {entry["name"]: entry["ticks"] for entry in slices["inputs"]}
    point = [ticks["position"][30], *slices["medians"][1:3], ticks["spin"][5]]
    expected = compute_q_values(run, *point)
    line = read_hover_labels(page, "slice-values", point[3], point[0])[-1]
    assert line.startswith(["left", "right"][np.argmax(expected)])
    assert parse_last_number(line) == pytest.approx(max(expected), **DISPLAY_TOLERANCE)

    set_slider(page, "playback", 5)
    observation = snapshot["played"]["episode"]["observations"][20:24]
    assert read_action_values(page) == pytest.approx(
        compute_q_values(run, *observation), **DISPLAY_TOLERANCE
    )
    tooltips = page.locator(".network circle title").all_text_contents()
    assert [float(tooltip) for tooltip in tooltips[-2:]] == read_action_values(page)

    tensors = load_file(run / "checkpoint.safetensors")
    assert f"slot {tensors['replay.ring.head']:,}" in page.inner_text("#replay")
    assert "3,200 positive rewards" in page.inner_text("#replay")
    assert page.locator("#replay .drawn").count() == 32


def test_replay_chart_matches_buffer_rewards(dqn):
    run = dqn.train("grid", "--steps", 900, "--capacity", 500, "--envs", 2)
    tensors = load_file(run / "checkpoint.safetensors")
    ring = read_embedded_json(run / "report.html", "snapshots")["portrait"]["ring"]
    rewards = tensors["replay.ring.reward"].copy()
    rewards[ring["head"] : ring["head"] + 2] = 0
    bin_starts = np.arange(120) * 502 // 120
    assert ring["positive"] == np.add.reduceat((rewards > 0).astype(int), bin_starts).tolist()
    assert ring["negative"] == np.add.reduceat((rewards < 0).astype(int), bin_starts).tolist()
    assert all(rewards[slot] != 0 for slot in ring["batch"])


@pytest.mark.parametrize(
    "options",
    [
        "tabular --grid-size 50 --episodes 3",
        "mountaincar --steps 64 --final-episodes 0",
        "acrobot --steps 3200 --hidden 8,8,8,8,8,8,8,8,8",
        "--env synthetic --synthetic-inputs 300 --synthetic-actions 5000 --steps 70 --eval-every 0 "
        "--final-episodes 1",
        "--env gym:Taxi-v4 --steps 500 --eval-every 0 --final-episodes 1",
    ],
)
def test_report_renders_for_extreme_configurations(dqn, open_report, options):
    report = dqn.train(*options.split()) / "report.html"
    assert report.stat().st_size < 8e6
    page = open_report(report, width=390)
    assert set_slider(page, "playback", 1).startswith("step 1 of")


def test_reported_command_reproduces_run(dqn):
    run = dqn.train(
        "cartpole", "--steps", 2000, "--target-every", 64, "--hidden", "9,7", "--lr-end", 1
    )
    dqn("resume", run, "--steps", 3000)
    program, command, *options = shlex.split(read_embedded_json(run / "report.html")["command"])
    assert (program, command) == ("dqn", "train")
    assert read_episodes(dqn.train(*options)) == read_episodes(run)


def test_snapshots_do_not_affect_training_and_survive_resume(dqn):
    options = ["grid", "--horizon-steps", 3000]
    uninterrupted, resumed = (
        dqn.train(*options, "--steps", 3000),
        dqn.train(*options, "--steps", 700),
    )
    dqn("resume", resumed, "--steps", 3000)
    assert (resumed / "snapshots.json").read_text() == (
        uninterrupted / "snapshots.json"
    ).read_text()
    unreported_run = dqn.train(
        *options, "--steps", 3000, "--report", "false", "--tensorboard", "false"
    )
    assert read_episodes(unreported_run) == read_episodes(uninterrupted)
    assert not [
        *unreported_run.glob("report.html"),
        *unreported_run.glob("snapshots.json"),
        *unreported_run.glob("events*"),
    ]


def test_report_renders_for_running_and_stopped_runs(dqn, open_report):
    run = dqn.directory / "a b"
    with dqn.start("train", "grid", "--steps", "1e9", "--out", run) as process:
        wait_until((run / "snapshots.json").exists)
        dqn("report", run, "--out", "live.html")
        process.send_signal(signal.SIGINT)
        assert f"dqn resume '{run}'" in process.communicate()[0]
    page = open_report(dqn.directory / "live.html")
    assert page.inner_text(".outcome").startswith("The run has not finished")
    assert page.locator("#return, #cells, #replay").count() == 3
    assert "was stopped" in open_report(run / "report.html").inner_text(".outcome")


def test_format_1_report_shows_curves_without_snapshots(dqn, open_report):
    run = shutil.copytree(ROOT / "tests/data/format-1", dqn.directory / "old")
    dqn("report", run)
    assert open_report(run / "report.html").locator("#return, #playback").count() == 1


def test_report_accepts_truncated_or_resaved_log_and_rejects_corrupt_log(dqn):
    run = dqn.train("grid", "--episodes", 30)
    expected, text = read_embedded_json(run / "report.html"), (run / "episodes.csv").read_text()
    for modified_text in [text + "31,99", "\ufeff" + text.replace("\n", "\r\n")]:
        (run / "episodes.csv").write_text(modified_text, newline="")
        dqn("report", run)
        assert read_embedded_json(run / "report.html") == expected
    (run / "episodes.csv").write_text(text.replace("\n3,", "\nthree,"))
    dqn.assert_rejected("report", run, expected_text="episodes.csv:4")
    (dqn.directory / "empty").mkdir()
    dqn.assert_rejected("report", "empty", expected_text="not a run directory")
    dqn.assert_rejected("report", run, "--out", run / "policy.pt", expected_text=".html")


@skip_if_sanitized
def test_downsampling_keeps_extremes_of_million_episodes(dqn, open_report):
    run = dqn.train("tabular", "--grid-size", 2, "--episodes", 1_000_000, "--tensorboard", "false")
    lines = (run / "episodes.csv").read_text().splitlines(keepends=True)
    for episode, value in [(123_457, 77), (876_543, -55)]:
        cells = lines[episode].split(",")
        lines[episode] = ",".join([*cells[:2], str(value), *cells[3:5], f"{abs(value)}\n"])
    (run / "episodes.csv").write_text("".join(lines))
    dqn("report", run)
    assert (run / "report.html").stat().st_size < 8e6
    page = open_report(run / "report.html")
    for chart, spikes in [("return", [77, -55]), ("loss", [77, 55])]:
        coordinates = page.evaluate(
            f"(({{x, y}}) => [x, y])(document.getElementById('{chart}').data[0])"
        )
        points = dict(zip(*coordinates, strict=True))
        assert [points[123_457], points[876_543]] == spikes
        assert max(points) == 1_000_000


def test_parent_directory_expands_to_its_runs(dqn):
    dqn("train", "grid", "--episodes", 9, "--seeds", 2, "--out", "runs/b")
    dqn("train", "grid", "--episodes", 9, "--lr", 0.1, "--out", "runs/a")
    dqn("report", "runs")
    dqn("report", "runs/a", "runs/b")
    directory_report = (dqn.directory / "runs/report.html").read_bytes()
    assert directory_report == (dqn.directory / "comparison.html").read_bytes()


def test_comparison_groups_seeds_and_lists_differing_options(dqn, open_report):
    options = ["--env", "cartpole", "--steps", 1000, "--eval-every", 200, "--final-episodes", 8]
    high_lr_run = dqn.train(*options, "--seeds", 4)
    low_lr_runs = [dqn.train(*options, "--lr", 1e-4, "--seed", seed) for seed in (0, 1)]
    assert open_report(high_lr_run / "report.html").locator("#runs tr").count() == 5
    dqn("report", high_lr_run, *low_lr_runs, high_lr_run / "seed-0")
    page = open_report(dqn.directory / "comparison.html", width=390)
    assert page.locator("#differences td").all_text_contents() == ["lr", "0.003", "0.0001"]
    group, other_group = read_embedded_json(dqn.directory / "comparison.html")["groups"]
    assert (len(group["runs"]), len(other_group["runs"])) == (4, 2)
    final_returns = []
    for seed in range(4):
        with open(high_lr_run / f"seed-{seed}/evaluations.csv") as file:
            final_returns.append(float([*csv.reader(file)][-1][2]))
    band = {name: values[-1] for name, values in group["evaluation"].items()}
    assert band["value"] == pytest.approx(np.mean(sorted(final_returns)[1:3]))
    assert min(final_returns) <= band["low"] < band["value"] < band["high"] <= max(final_returns)
    assert group["score"]["value"] == read_summary(high_lr_run)["eval_return"]


@pytest.mark.parametrize("name", [f"=1+1{HTML_INJECTION}", "<!--<script>'$(x)@data@"])
def test_names_are_html_escaped(dqn, open_report, name):
    directory = dqn.directory / name.replace("/", "")
    kwargs = f"name={name!r}"
    env_args = [
        "--env",
        "gym:support.tasks:NamedActionsEnv-v0",
        "--env-kwargs",
        kwargs,
        "--steps",
        200,
    ]
    dqn("train", *env_args, "--eval-every", 0, "--final-episodes", 2, "--out", directory)
    page = open_report(directory / "report.html")
    assert page.inner_text("h1") == directory.name
    assert page.locator("#playback .action .name").all_text_contents() == [name, f"{name} too"]
    assert page.locator("#slice-actions .cbaxis text").first.text_content().startswith(name)
    assert read_hover_labels(page, "slice-values", 0.5, 0.5)[-1].startswith(name)
    assert page.inner_text("code.command") == "dqn train RUN/config.toml"
    assert page.locator("main b, main script").count() == 0

    dqn("report", directory, dqn.train("grid", "--episodes", 3))
    page = open_report(dqn.directory / "comparison.html")
    assert page.locator("#training .legendtext").first.text_content() == directory.name
    assert "(private) #1" in page.locator("#differences td").all_text_contents()
