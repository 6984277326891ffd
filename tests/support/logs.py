"""Synthetic logs of a machine-maintenance MDP whose values can be computed exactly."""

import numpy as np
import pandas as pd

ACTIONS = ["run", "service", "scrap"]
WEATHERS = ["dry", "none", "wet"]
EPISODE_LENGTH = 40


def compute_expected_reward(wear, weather, action, reward_scale=1):
    return reward_scale * [10 - 2.5 * wear * (1 + (weather == "wet")), 2, -20][action]


def list_transitions(wear, action):
    """Returns (next wear, probability) pairs; empty for "scrap", which terminates."""
    return [[(wear, 0.5), (min(wear + 1, 4), 0.5)], [(0, 1)], []][action]


def make_synthetic_log(
    episode_count, action_probabilities=(0.55, 0.43, 0.02), seed=0, reward_scale=1
):
    """`action_probabilities` may be a function of wear.

    Episodes are truncated after EPISODE_LENGTH steps.
    """
    rng, rows = np.random.default_rng(seed), []
    for episode in range(episode_count):
        wear = 0
        for step in range(EPISODE_LENGTH):
            weather = WEATHERS[rng.integers(3)]
            action = rng.choice(
                3,
                p=action_probabilities(wear)
                if callable(action_probabilities)
                else action_probabilities,
            )
            reward = compute_expected_reward(
                wear, weather, action, reward_scale
            ) + reward_scale * round(rng.normal(), 2)
            row = (episode, step, wear + 0.25, weather, ACTIONS[action], float(f"{reward:.6g}"))
            rows.append((*row, action == 2))
            if action == 2:
                break
            wear = list_transitions(wear, action)[
                rng.integers(len(list_transitions(wear, action)))
            ][0]
    column_names = ["episode", "step", "wear", "weather", "action", "reward", "terminated"]
    return pd.DataFrame(rows, columns=column_names)


def compute_true_return(select_action, gamma=0.99):
    """Returns the expected return of the policy `select_action(wear, weather, q)`."""
    values = np.zeros(5)
    for _ in range(EPISODE_LENGTH):
        previous_values, values = values, np.zeros(5)
        for wear in range(5):
            for weather in WEATHERS:
                q = [
                    compute_expected_reward(wear, weather, action)
                    + gamma
                    * sum(
                        probability * previous_values[next_wear]
                        for next_wear, probability in list_transitions(wear, action)
                    )
                    for action in range(3)
                ]
                values[wear] += q[select_action(wear, weather, q)] / 3
    return values[0]
