"""Compares the built-in control tasks with Gymnasium's, step by step."""

import gymnasium
import numpy as np
import pytest
from conftest import open_env_probe

# With these policies and random actions, both termination and truncation occur.
TASKS = {
    "cartpole": ("CartPole-v1", lambda observation: int(observation @ [0.1, 0.5, 10, 2] > 0), 0.05),
    "acrobot": ("Acrobot-v1", lambda observation: 2 * int(observation[5] > 0), 0.1),
    "mountaincar": ("MountainCar-v0", lambda observation: 2 * int(observation[1] >= 0), None),
}


@pytest.mark.parametrize("name", TASKS)
def test_transitions_match_gymnasium(tmp_path, name):
    gym_id, expert_policy, start_bound = TASKS[name]
    reference_env = gymnasium.make(gym_id)
    rng = np.random.default_rng(0)
    end_reasons, initial_states = set(), []
    with open_env_probe(tmp_path, env=name, seed=1) as step:
        state = step()[0]["state"]
        for episode in range(30):
            observation, _ = reference_env.reset()
            reference_env.unwrapped.state = np.array(state)
            initial_states.append(state)
            is_done = False
            while not is_done:
                action = (
                    expert_policy(observation)
                    if episode % 2
                    else rng.integers(reference_env.action_space.n)
                )
                (actual,) = step(action)
                state = actual["state"]
                observation, *expected, _ = reference_env.step(action)
                assert actual["outcome"] == expected
                assert np.allclose(actual["shown"], observation, rtol=1e-7, atol=2e-6)
                is_done = any(expected[1:])
                # Resynchronize the state: Acrobot is chaotic, so rounding errors would grow.
                if not is_done:
                    assert np.allclose(state, reference_env.unwrapped.state, rtol=1e-7, atol=1e-11)
                    reference_env.unwrapped.state = np.array(state)
            end_reasons.add("terminated" if expected[1] else "truncated")
    assert end_reasons == {"terminated", "truncated"}
    low, high = (-start_bound, start_bound) if start_bound else ([-0.6, 0], [-0.4, 0])
    assert np.all((np.array(initial_states) >= low) & (np.array(initial_states) <= high))
    assert np.all(np.ptp(initial_states, axis=0) >= 0.7 * np.subtract(high, low))
