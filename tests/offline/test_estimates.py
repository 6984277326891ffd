"""Compares off-policy estimates with exact values, over several seeds."""

import json

import dqn as package
import numpy as np
import pandas as pd
import pytest
from conftest import read_summary, skip_if_sanitized

SHORT_RUN_OPTIONS = {"steps": 1500, "eval_every": 500, "report": False, "verbose": False}


class RandomMdp:
    """A tabular MDP whose behaviour policy has a different skew in each state."""

    def __init__(self, seed, state_count=30, action_count=4):
        rng, shape = np.random.default_rng(seed), (state_count, action_count)
        self.transitions = 0.85 * rng.dirichlet(np.full(state_count, 0.2), shape)
        self.rewards = rng.normal(size=(state_count, 1)) + 0.5 * rng.normal(size=shape)
        skewed_probabilities = rng.dirichlet(np.full(action_count, 0.7), state_count)
        self.behaviour_policy = 0.85 * skewed_probabilities + 0.15 / action_count

    def compute_return(self, policy):
        transition_matrix = np.einsum("sa,san->sn", policy, self.transitions)
        rewards = (policy * self.rewards).sum(1)
        return np.linalg.solve(
            np.eye(len(transition_matrix)) - 0.99 * transition_matrix, rewards
        ).mean()

    def generate_log(self, episode_count, seed):
        rng, rows = np.random.default_rng(seed), []
        action_cdf, state_cdf = self.behaviour_policy.cumsum(1), self.transitions.cumsum(2)
        for episode in range(episode_count):
            state = rng.integers(len(self.rewards))
            while state < len(self.rewards):
                action = action_cdf[state].searchsorted(rng.random())
                next_state = state_cdf[state, action].searchsorted(rng.random())
                reward = self.rewards[state, action] + rng.normal()
                rows.append(
                    (episode, state, action, reward, next_state == len(self.rewards), next_state)
                )
                state = next_state
        column_names = ["episode", "state", "action", "reward", "terminated", "next_state"]
        return pd.DataFrame(rows, columns=column_names)

    def get_policy(self, run):
        actions = run.policy.predict(pd.DataFrame({"state": range(len(self.rewards))}))[0]
        return np.eye(self.rewards.shape[1])[actions]


@skip_if_sanitized
def test_intervals_cover_true_return_and_gain(temporary_cwd):
    """The state is a numeric column, and the values are not smooth in it."""
    mdp = RandomMdp(0)
    run = package.train(
        data=mdp.generate_log(1500, 0).drop(columns="next_state"), **SHORT_RUN_OPTIONS
    )
    true_return = mdp.compute_return(mdp.get_policy(run))
    true_gain = true_return - mdp.compute_return(mdp.behaviour_policy)
    z_scores, covered_gain_count = [], 0
    for seed in range(1, 31):
        result = package.evaluate(run, data=mdp.generate_log(600, seed).drop(columns="next_state"))
        low, high = result["estimated_interval"]
        z_scores.append((result["estimated_return"] - true_return) / ((high - low) / 4))
        covered_gain_count += result["gain_interval"][0] < true_gain < result["gain_interval"][1]
    assert (np.abs(z_scores) < 2).sum() >= 26
    assert covered_gain_count >= 26
    assert abs(np.mean(z_scores)) < 0.55  # unbiased
    assert np.std(z_scores) > 0.5  # the intervals are not too wide


@skip_if_sanitized
def test_shuffled_transitions_give_improved_policy_and_gain_estimate(temporary_cwd):
    mdp = RandomMdp(1)
    log = mdp.generate_log(3000, 0).drop(columns="episode").sort_values(["state", "action"])
    run = package.train(data=log, data_columns={"category": "state"}, **SHORT_RUN_OPTIONS)
    policy, weights = mdp.get_policy(run), np.bincount(log.state) / len(log)

    def compute_value(evaluated_policy):
        transition_matrix = np.einsum("sa,san->sn", evaluated_policy, mdp.transitions)
        return weights @ np.linalg.solve(
            np.eye(30) - 0.99 * transition_matrix, (evaluated_policy * mdp.rewards).sum(1)
        )

    low, high = run.summary["gain_interval"]
    true_gain = compute_value(policy) - compute_value(mdp.behaviour_policy)
    assert low > 0
    assert abs(run.summary["estimated_gain"] - true_gain) < high - low


def test_estimate_includes_last_reward_of_truncated_episode(dqn):
    rng = np.random.default_rng(0)
    episode, step = np.divmod(np.arange(3000), 3)
    log = pd.DataFrame({"episode": episode, "urgency": rng.random(3000).round(3)})
    log["action"] = rng.choice(["call", "mail"], 3000)
    log["reward"] = rng.normal(-0.1, 0.05, 3000) - 10 * (step == 2) * rng.integers(2, size=3000)
    log.assign(done=step == 2).to_csv(dqn.directory / "log.csv", index=False)
    result = read_summary(dqn.train("--data", "log.csv", "--steps", 500))
    low, high = result["estimated_interval"]
    assert low < -0.1 * (1 + 0.99) - 5.1 * 0.99**2 < high < -3
    assert result["gain_interval"][0] <= 0


def generate_non_markov_log(episode_count, seed):
    """The second reward depends on the first action, which is not observed."""
    rng = np.random.default_rng(seed)
    actions = rng.integers(2, size=(episode_count, 2))
    rewards = np.stack([actions[:, 0], -3 * actions[:, 0]], 1) + rng.normal(0, 0.1, actions.shape)
    episode, step = np.divmod(np.arange(actions.size), 2)
    columns = {"episode": episode, "stage": step, "action": actions.ravel()}
    return pd.DataFrame(columns | {"reward": rewards.ravel(), "terminated": step == 1})


def test_non_markov_observation_fails_check_and_reports_no_improvement(dqn):
    generate_non_markov_log(3000, 0).to_csv(dqn.directory / "log.csv", index=False)
    run = dqn.train("--data", "log.csv", "--steps", 1500, "--eval-every", 500)
    assert package.load(run).predict({"stage": 0})[0] == 1
    result = read_summary(run)
    low, high = result["estimated_interval"]
    assert low <= 1 - 3 * 0.99 <= high
    assert "failed a check" in result["verdict"]
    assert result["gain_interval"][0] <= 0


def test_logged_propensities_correct_for_confounding(dqn):
    """The behaviour policy depends on an unlogged confounder, `is_rich`."""
    rng = np.random.default_rng(0)
    is_rich = rng.random(20_000) < 0.5
    probability = np.where(is_rich, 0.9, 0.1)
    action = rng.random(20_000) < probability
    log = pd.DataFrame({"x": rng.integers(3, size=20_000), "action": action * 1})
    log["reward"] = is_rich + rng.normal(0, 0.1, 20_000)
    log["propensity"] = np.where(action, probability, 1 - probability)
    log.to_csv(dqn.directory / "log.csv", index=False)
    run = dqn.train("--data", "log.csv", "--data-columns", "terminated=always", "--steps", 500)
    assert read_summary(run)["estimated_return"] == pytest.approx(0.5, abs=0.06)
    log.drop(columns="propensity").to_csv(dqn.directory / "blind.csv", index=False)
    uncorrected_result = json.loads(dqn("eval", run, "--data", "blind.csv", "--json").stdout)
    assert uncorrected_result["estimated_return"] == pytest.approx(0.9, abs=0.06)


@skip_if_sanitized
def test_rare_action_is_selected_only_if_its_advantage_is_significant(temporary_cwd):
    rng = np.random.default_rng(0)
    state = np.repeat(np.arange(40), 150)
    action = rng.choice(12, len(state), p=[0.45, 0.45, *[0.01] * 10])
    order = rng.permutation(len(state))
    roles = {"category": "state", "terminated": "always"}
    for noise, rare_reward in [(1, 0), (0, 2)]:
        mean_reward = np.select([action == 0, action == 1], [0, 1], rare_reward)
        reward = mean_reward + noise * rng.normal(size=len(state))
        log = pd.DataFrame({"state": state, "action": action, "reward": reward}).iloc[order]
        run = package.train(data=log, data_columns=roles, **SHORT_RUN_OPTIONS)
        actions = run.policy.predict(pd.DataFrame({"state": range(40)}))[0]
        assert np.mean(actions == 1 if noise else actions > 1) > 0.9
