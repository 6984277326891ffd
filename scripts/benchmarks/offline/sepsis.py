"""ICU-Sepsis (Choudhary, Gupta and Thomas, 2024), an exact MDP, from the package icu-sepsis."""

import csv
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from ..untuned.mdp import Values

STATE_COUNT = 713  # the states after these are terminal
EPISODE_COUNT = 20_000
TIME_LIMIT = 500


class SepsisMdp:
    def __init__(self) -> None:
        package_spec = find_spec("icu_sepsis")
        assert package_spec and package_spec.origin
        arrays = np.load(Path(package_spec.origin).parent / "envs/assets/dynamics.npz")
        self.transitions = arrays["tx_mat"][:STATE_COUNT]
        self.rewards = arrays["r_mat"][:STATE_COUNT]
        self.start_probabilities = arrays["d_0"][:STATE_COUNT] / arrays["d_0"][:STATE_COUNT].sum()
        self.clinician_policy: Values = arrays["expert_policy"][:STATE_COUNT]
        self.vital_signs: Values = arrays["state_cluster_centers"][:STATE_COUNT]
        self.mean_rewards = (self.transitions * self.rewards).sum(2)

    def compute_values(self, probabilities: Values, gamma: float) -> Values:
        """`probabilities` is [states, actions]."""
        state_transitions = np.einsum(
            "sa,san->sn", probabilities, self.transitions[:, :, :STATE_COUNT]
        )
        rewards = (probabilities * self.mean_rewards).sum(1)
        return np.asarray(
            np.linalg.solve(np.eye(STATE_COUNT) - gamma * state_transitions, rewards), np.float64
        )

    def compute_return(self, probabilities: Values, gamma: float) -> float:
        return float(self.start_probabilities @ self.compute_values(probabilities, gamma))

    def find_best_policy(self, gamma: float) -> Values:
        """By policy iteration."""
        policy = self.clinician_policy
        for _ in range(20):
            values = self.compute_values(policy, gamma)
            q_values = self.mean_rewards + gamma * self.transitions[:, :, :STATE_COUNT] @ values
            policy = np.eye(policy.shape[1])[q_values.argmax(1)]
        return policy

    def write_log(self, path: Path, probabilities: Values, observations: Values, seed: int) -> None:
        generator = np.random.default_rng(seed)
        action_cdf = probabilities.cumsum(1)[:, :-1]
        state_cdf = self.transitions.cumsum(2)[:, :, :-1]
        column_names = [f"x{i}" for i in range(observations.shape[1])]
        if len(column_names) == 1:
            column_names = [f"state (0 to {STATE_COUNT - 1})"]
        cells = observations.astype(np.float32).astype(str).tolist()
        with path.open("w", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(["episode", *column_names, "action", "reward", "terminated"])
            start_states = generator.choice(STATE_COUNT, EPISODE_COUNT, p=self.start_probabilities)
            for episode, state in enumerate(start_states):
                for _ in range(TIME_LIMIT):
                    action = action_cdf[state].searchsorted(generator.random(), "right")
                    next_state = state_cdf[state, action].searchsorted(generator.random(), "right")
                    reward, terminated = (
                        self.rewards[state, action, next_state],
                        next_state >= STATE_COUNT,
                    )
                    writer.writerow([episode, *cells[state], action, reward, int(terminated)])
                    if terminated:
                        break
                    state = next_state
