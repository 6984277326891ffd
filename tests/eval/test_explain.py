"""Checks explanations against the policy itself, and against a task whose rule is known."""

import json
import subprocess

import dqn as package
import numpy as np
import pytest
from conftest import CliRunner, list_seed_directories, read_log_rows, read_summary
from support import logs, stock
from support.pages import HTML_INJECTION, parse_last_number, read_embedded_json

STOCK = ["--env", "gym:support.stock:Stock-v0", "--tensorboard", "false"]
NAMES = ["noise", HTML_INJECTION, "*/ 2 @name@"]


@pytest.fixture(scope="module")
def stock_run(tmp_path_factory):
    options = ["--input-names", ",".join(NAMES), "--metrics", f"shortage,{HTML_INJECTION}"]
    return CliRunner(tmp_path_factory.mktemp("stock")).train(
        *STOCK, *options, "--steps", 12_000, "--baseline", "support.stock:order_little"
    )


def follow_tree(node, values_by_name):
    while "action" not in node:
        value = values_by_name[node["input"]]
        is_satisfied = value in node["one_of"] if "one_of" in node else value <= node["at_most"]
        node = node["then" if is_satisfied else "else"]
    return node["action"]


def test_relevant_input_ranks_first_and_tree_recovers_the_rule(dqn):
    options = [*STOCK, "--env-kwargs", "layout=dict", "--report", "false", "--seeds", 3]
    for run in list_seed_directories(
        dqn.train(*options, "--steps", 2500, "--baseline", "support.stock:order_best")
    ):
        explanation = package.explain(run)
        importance, root = explanation["importance"], explanation["tree"]["root"]
        assert list(importance) == ["noise[0]", "noise[1]", "stock"]
        assert importance["stock"] > 10 * max(importance["noise[0]"], importance["noise[1]"])
        assert "one_of" in root
        for level in range(stock.BEST_LEVEL + 1):
            values = {"noise[0]": 0, "noise[1]": 0, "stock": level}
            assert follow_tree(root, values) == stock.BEST_LEVEL - level


def test_trees_return_is_that_of_its_printed_rules(stock_run):
    tree = package.explain(stock_run)["tree"]
    rows = read_log_rows(stock_run / "final_episodes.csv")[: tree["episodes"]]

    def select_action(observation):
        return follow_tree(tree["root"], dict(zip(NAMES, observation, strict=True)))

    returns = [stock.play_episode(select_action, int(row["seed"]))[0] for row in rows]
    assert tree["return"] == pytest.approx(np.mean(returns))
    assert tree["policy_return"] == pytest.approx(np.mean([float(row["return"]) for row in rows]))
    assert 1 < tree["leaves"] <= 8


def test_importance_matches_permutation_in_numpy(stock_run):
    policy, observations = package.load(stock_run), []

    def select_action(observation):
        observations.append(observation)
        return policy.predict(observation)[0]

    for seed in range(150):
        stock.play_episode(select_action, seed)
    rows = np.array(observations)
    values, shuffled = policy.q_values(rows), rows.copy()
    shuffled[:, 1] = np.random.default_rng(0).permutation(rows[:, 1])
    actions = policy.predict(shuffled)[0]
    explanation = package.explain(stock_run, episodes=150)
    assert explanation["decisions"] > package.explain(stock_run)["decisions"]
    assert explanation["importance"][HTML_INJECTION] == pytest.approx(
        (values.max(1) - values[np.arange(len(rows)), actions]).mean(), rel=0.15
    )
    assert explanation["change_rate"][HTML_INJECTION] == pytest.approx(
        (actions != values.argmax(1)).mean(), abs=0.06
    )


def test_tipping_value_changes_the_decision(dqn, stock_run):
    policy, observation = package.load(stock_run), np.float32([0.3, 1, -0.2])
    decision = package.explain(stock_run, observation=observation)["decision"]
    second, best = np.sort(policy.q_values(observation))[-2:]
    assert decision["action"] == policy.predict(observation)[0]
    assert decision["margin"] == pytest.approx(best - second, abs=1e-3)
    first_input = decision["inputs"][0]
    assert (first_input["name"], first_input["value"]) == (HTML_INJECTION, 1)
    observation[1] = first_input["tipping_value"]
    assert decision["action"] != policy.predict(observation)[0] == first_input["tipped_action"]
    text = dqn("explain", stock_run, "--observation", "0.3,1,-0.2").stdout
    assert f"{HTML_INJECTION} = 1; at {first_input['tipping_value']} the action would be" in text
    dqn.assert_rejected("explain", stock_run, "--observation", "1,2", expected_text="3 inputs")
    dqn.assert_rejected("explain", stock_run, "--observation", "1,x,2", expected_text="a number")


@pytest.mark.parametrize(
    ("options", "expected_names"),
    [
        (["--env", "tmaze", "--recurrent", "gru"], ["cue", "junction"]),
        (
            ["--env", "tmaze", "--frame-stack", 2],
            ["cue, 1 back", "junction, 1 back", "cue", "junction"],
        ),
        (
            [*STOCK, "--env-kwargs", "masked=True", "--history", 1],
            [
                name + suffix
                for suffix in (", 1 back", "")
                for name in ("previous action", "step index", "input 0", "input 1", "input 2")
            ],
        ),
    ],
)
def test_stored_and_measured_explanations_name_every_input(dqn, options, expected_names):
    run = dqn.train(*options, "--steps", 300, "--report", "false")
    assert list(package.explain(run)["importance"]) == expected_names
    (run / "explanation.json").unlink()
    assert list(package.explain(run)["importance"]) == expected_names


def test_log_is_explained_in_its_own_words(dqn):
    logs.make_synthetic_log(200).to_csv(dqn.directory / "log.csv", index=False)
    run = dqn.train("--data", "log.csv", "--steps", 2000, "--report", "false")
    row = {"wear": 4.25, "weather": "wet"}
    explanation = package.explain(run, observation=row)
    assert explanation["importance"]["wear"] > explanation["importance"]["weather"]
    assert (
        explanation["decision"]["action"]
        == "service"
        == follow_tree(explanation["tree"]["root"], row)
    )
    assert {entry["name"]: entry["value"] for entry in explanation["decision"]["inputs"]} == row


def test_names_reach_the_recording_the_metadata_and_the_c_header(dqn, stock_run):
    assert package.load(stock_run).metadata["observation"]["names"] == NAMES
    dqn("eval", stock_run, "--record", "log.csv", "--episodes", 1)
    assert list(read_log_rows(dqn.directory / "log.csv")[0])[2:5] == NAMES
    dqn("export", stock_run, "--out", "stock.h")
    (dqn.directory / "main.c").write_text(
        '#include "stock.h"\nint main(void) { return STOCK_INPUT_NOISE'
        " + 10 * STOCK_INPUT_SCRIPT_B_X + 100 * STOCK_INPUT_2_NAME; }"
    )
    subprocess.run(["cc", "-Wall", "-Werror", "main.c"], cwd=dqn.directory, check=True)
    assert subprocess.run([dqn.directory / "a.out"], check=False).returncode == 210


@pytest.mark.parametrize("width", [1200, 390])
def test_report_opens_with_the_answers_and_keeps_names_as_text(stock_run, open_report, width):
    page, summary = open_report(stock_run / "report.html", width), read_summary(stock_run)
    sections = page.eval_on_selector_all("section[id]", "all => all.map(section => section.id)")
    assert sections[:5] == ["head", "baseline", "final-episodes", "explanation", "curves"]
    assert summary["baseline_verdict"] in page.inner_text("#baseline")
    assert page.locator("main b, main script").count() == 0
    assert page.locator("#importance td").first.inner_text() == HTML_INJECTION
    for section in ("#final-episodes table", "#worst-scene", "#decision", "#tree", "#scene"):
        assert HTML_INJECTION in page.inner_text(section)
    importance = json.loads((stock_run / "explanation.json").read_text())["importance"]
    axis_titles = page.locator("#slice-values .xtitle, #slice-values .ytitle").all_text_contents()
    assert axis_titles == sorted(importance, key=importance.get, reverse=True)[:2]
    returns = [float(row["return"]) for row in read_log_rows(stock_run / "final_episodes.csv")]
    assert page.evaluate("document.getElementById('final-returns').data[0].x") == returns
    slider = page.locator("#final-episodes input[type=range]")
    slider.fill(slider.get_attribute("max"))
    caption = page.inner_text("#final-episodes output").partition(":")[0]
    assert parse_last_number(caption) == summary["worst_return"] == min(returns)
    assert f"--episode-seed {summary['worst_seed']}" in page.inner_text("#final-episodes")


def test_report_shows_codes_as_categories(dqn, open_report):
    log = logs.make_synthetic_log(150)
    log["site (0 to 29)"] = np.random.default_rng(0).integers(30, size=len(log))
    log.to_csv(dqn.directory / "log.csv", index=False)
    run = dqn.train("--data", "log.csv", "--steps", 500)
    columns = {
        c["name"]: c for c in read_embedded_json(run / "report.html")["departures"]["columns"]
    }
    assert [(band["from"], band["to"]) for band in columns["site"]["bands"]] == [
        (i, i) for i in range(30)
    ]
    page = open_report(run / "report.html")
    page.select_option("#landscape select[aria-label=Across]", "weather")
    assert page.locator("#slice-values .xtick text").all_text_contents() == logs.WEATHERS
