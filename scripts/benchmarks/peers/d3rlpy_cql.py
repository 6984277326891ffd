"""d3rlpy's DiscreteCQL with its own defaults, on a log. Prints one JSON line.

`seconds` covers reading the log and fitting, and excludes the imports.
"""

import json
import sys
import time

import d3rlpy
import gymnasium
import numpy as np

UPDATE_COUNT = 50_000


def main(gym_id: str, log_path: str, seed: str) -> None:
    d3rlpy.seed(int(seed))
    start_time = time.perf_counter()
    table = np.loadtxt(log_path, np.float32, delimiter=",", skiprows=1)
    terminated, truncated = table[:, -2], table[:, -1] * (1 - table[:, -2])
    actions = table[:, -4].astype(np.int64)
    dataset = d3rlpy.dataset.MDPDataset(
        table[:, 1:-4], actions, table[:, -3], terminated, truncated
    )
    learner = d3rlpy.algos.DiscreteCQLConfig().create(device="cpu")
    logger_factory = d3rlpy.logging.NoopAdapterFactory()
    learner.fit(
        dataset, UPDATE_COUNT, UPDATE_COUNT, logger_adapter=logger_factory, show_progress=False
    )
    seconds = time.perf_counter() - start_time

    env, total_reward = gymnasium.make(gym_id), 0.0
    for episode in range(100):
        observation, is_done = env.reset(seed=episode)[0], False
        while not is_done:
            observation, reward, terminated, truncated, _ = env.step(
                learner.predict(observation[None])[0]
            )
            total_reward, is_done = total_reward + float(reward), terminated or truncated
    print(json.dumps({"return": total_reward / 100, "seconds": seconds}))


main(*sys.argv[1:])
