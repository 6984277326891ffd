"""A stock task whose best rule is known, with baselines for it."""

import gymnasium
import numpy as np

EPISODE_LENGTH = 20
BEST_LEVEL = 4  # the order-up-to level that covers the largest demand


class StockEnv(gymnasium.Env):
    """Inputs 0 and 2 are noise. With `layout="dict"` the stock is a category."""

    def __init__(self, layout="box", masked=False):
        self.layout, self.masked = layout, masked
        self.action_space = gymnasium.spaces.Discrete(BEST_LEVEL + 1)
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (3,))
        if layout == "dict":
            noise_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,))
            parts = {"noise": noise_space, "stock": gymnasium.spaces.Discrete(9)}
            self.observation_space = gymnasium.spaces.Dict(parts)

    def observe(self, **info):
        noise = self.np_random.normal(size=2).astype(np.float32)
        if self.masked:
            info["action_mask"] = np.arange(BEST_LEVEL + 1) + self.stock <= BEST_LEVEL + 1
        if self.layout == "dict":
            return {"noise": noise, "stock": self.stock}, info
        return np.float32([noise[0], self.stock, noise[1]]), info

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.stock = int(self.np_random.integers(BEST_LEVEL + 1))
        return self.observe()

    def step(self, action):
        available = min(self.stock + int(action), 8)
        demand = int(self.np_random.integers(BEST_LEVEL + 1))
        shortage, self.stock = max(demand - available, 0), max(available - demand, 0)
        observation, info = self.observe(shortage=shortage, text="none")
        return observation, -float(self.stock + 10 * shortage), shortage == BEST_LEVEL, False, info


def read_stock(observation):
    return int(observation["stock"] if isinstance(observation, dict) else observation[1])


def order_best(observation):
    return max(BEST_LEVEL - read_stock(observation), 0)


def order_little(observation):
    return max(2 - read_stock(observation), 0)


def order_nothing(observation):
    return 0


def order_most(observation):
    return BEST_LEVEL


def order_most_legal(observation, mask):
    return np.flatnonzero(mask)[-1]


def order_fraction(observation):
    return 1.5


def make_env(**kwargs):
    return gymnasium.wrappers.TimeLimit(StockEnv(**kwargs), EPISODE_LENGTH)


def play_episode(select_action, seed, **kwargs):
    """Returns the return, whether the episode terminated, and each step's shortage."""
    env, total_reward, shortages = make_env(**kwargs), 0, []
    observation, _ = env.reset(seed=seed)
    while True:
        observation, reward, terminated, truncated, info = env.step(select_action(observation))
        total_reward += reward
        shortages.append(info["shortage"])
        if terminated or truncated:
            return total_reward, terminated, shortages


gymnasium.register("Stock-v0", StockEnv, max_episode_steps=EPISODE_LENGTH)
