"""The structured tasks on which the default options were chosen."""

import math
import random
from functools import cache
from typing import Any

import numpy as np

from .task import History, Simulator, quantize_control, register_task

# Fine control beside a large penalty.


@register_task
class Convoy(Simulator):
    """Follow a truck at a gap of 4 m. A collision, or a gap above 30 m, costs 100."""

    action_count, time_limit, final_episodes = 3, 200, 100

    def __init__(self, rng: random.Random) -> None:
        super().__init__(rng)
        self.gap, self.closing_speed = rng.uniform(7, 11), rng.uniform(-0.1, 0.1)

    def get_observation(self) -> Any:
        return self.gap, self.closing_speed

    def step(self, action: int) -> tuple[float, bool]:
        self.closing_speed += 0.05 * (action - 1) + 0.04 * (self.rng.random() - 0.5)
        self.gap -= self.closing_speed
        if not 0 < self.gap < 30:
            return -100.0, True
        return -0.01 * abs(self.gap - 4), False

    @classmethod
    def select_naive_action(cls, observation: Any, history: History) -> int:
        """Matches the truck's speed, at whatever gap."""
        return quantize_control(-observation[1] / 0.05)

    @classmethod
    def select_reference_action(cls, observation: Any, history: History) -> int:
        """Tracks the speed from which braking ends at the target gap."""
        error = observation[0] - 4
        speed = math.copysign(min(0.28 * math.sqrt(abs(error)), 0.7 * abs(error)), error)
        return quantize_control((speed - observation[1]) / 0.05)


@register_task
class Reactor(Simulator):
    """Track a set point with an unstable temperature. A deviation of 10 degrees costs 500."""

    action_count, time_limit, final_episodes = 5, 150, 100

    def __init__(self, rng: random.Random) -> None:
        super().__init__(rng)
        self.temperature = rng.uniform(348, 352)
        self.set_point = 350 + rng.choice((-1, 1)) * rng.uniform(2, 6)

    def get_observation(self) -> Any:
        return self.temperature, self.set_point

    def step(self, action: int) -> tuple[float, bool]:
        drift = 0.08 * (self.temperature - 350) + 0.3 * (self.rng.random() - 0.5)
        self.temperature += drift + 0.35 * (action - 2)
        if not 340 < self.temperature < 360:
            return -500.0, True
        return -0.05 * abs(self.temperature - self.set_point), False

    @classmethod
    def select_naive_action(cls, observation: Any, history: History) -> int:
        """Stays at 350 degrees, the farthest from both limits."""
        return cls.select_reference_action((observation[0], 350), history)

    @classmethod
    def select_reference_action(cls, observation: Any, history: History) -> int:
        """Minimizes the next step's expected error."""
        temperature, set_point = observation
        return quantize_control((set_point - temperature - 0.08 * (temperature - 350)) / 0.35, 2)


@register_task
class Canal(Simulator):
    """Steer a barge along the centre line in a changing current. Touching a bank costs 40."""

    action_count, time_limit, final_episodes = 3, 200, 100

    def __init__(self, rng: random.Random) -> None:
        super().__init__(rng)
        self.offset, self.heading, self.current = rng.uniform(-2, 2), 0.0, rng.uniform(-0.1, 0.1)

    def get_observation(self) -> Any:
        return self.offset, self.heading, self.current

    def step(self, action: int) -> tuple[float, bool]:
        self.heading = 0.95 * self.heading + 0.04 * (action - 1)
        self.offset += self.heading + self.current
        self.current = 0.98 * self.current + 0.06 * (self.rng.random() - 0.5)
        if not -6 < self.offset < 6:
            return -40.0, True
        return -0.01 * abs(self.offset), False

    @classmethod
    def select_naive_action(cls, observation: Any, history: History) -> int:
        """Cancels the current, at whatever offset."""
        _, heading, current = observation
        return quantize_control(-(0.95 * heading + current) / 0.04)

    @classmethod
    def select_reference_action(cls, observation: Any, history: History) -> int:
        """Tracks the lateral speed from which countersteering ends at the centre line."""
        offset, heading, current = observation
        speed = -math.copysign(min(0.25 * math.sqrt(abs(offset)), 0.6 * abs(offset)), offset)
        return quantize_control((speed - 0.95 * heading - current) / 0.04)


# A payoff hundreds of steps away.


@register_task
class Timber(Simulator):
    """Optimal stopping: fell a stand once, when its growth no longer pays the rent."""

    action_count, time_limit, final_episodes = 2, 600, 200
    GROWTH_RATE, RENT = 0.016, 0.1

    def __init__(self, rng: random.Random) -> None:
        super().__init__(rng)
        self.volume, self.max_volume = 10.0, rng.uniform(90, 110)

    @classmethod
    def compute_growth(cls, volume: float, max_volume: float) -> float:
        return cls.GROWTH_RATE * volume * (1 - volume / max_volume)

    def get_observation(self) -> Any:
        return self.volume, self.max_volume

    def step(self, action: int) -> tuple[float, bool]:
        if action:
            return self.volume, True
        self.volume += self.compute_growth(self.volume, self.max_volume)
        return -self.RENT, False

    @classmethod
    def select_naive_action(cls, observation: Any, history: History) -> int:
        """Fells at once."""
        return 1

    @classmethod
    def select_reference_action(cls, observation: Any, history: History) -> int:
        """Optimal, since growth exceeds the rent until an age of about 300, and never after."""
        return int(cls.compute_growth(*observation) < cls.RENT)


@register_task
class Solar(Simulator):
    """Investment: a panel repays its price in about 170 steps, until 60 cover the demand."""

    action_count, time_limit, final_episodes = 2, 1000, 10

    def __init__(self, rng: random.Random) -> None:
        super().__init__(rng)
        self.capacity, self.price = rng.uniform(0, 5), 1.0

    def get_observation(self) -> Any:
        return self.capacity, self.price

    def step(self, action: int) -> tuple[float, bool]:
        reward = 0.006 * min(self.capacity, 60) - action * self.price
        self.capacity = min(0.9995 * self.capacity + action, 100)
        self.price = 0.8 + 0.4 * self.rng.random()
        return reward, False

    @classmethod
    def select_naive_action(cls, observation: Any, history: History) -> int:
        """Maximizes the immediate reward, so it never buys."""
        return 0

    @classmethod
    def select_reference_action(cls, observation: Any, history: History) -> int:
        """Builds at any price, and replaces lost capacity at a low price."""
        capacity, price = observation
        return int(capacity < 59.5 - 25 * (price - 0.8))


@register_task
class Voyage(Simulator):
    """A stochastic path: pay for fuel now, in changing tides, for a cargo paid on arrival."""

    action_count, time_limit, final_episodes = 2, 800, 20

    def __init__(self, rng: random.Random) -> None:
        super().__init__(rng)
        self.distance, self.tide = rng.uniform(240, 260), 1.8

    def get_observation(self) -> Any:
        return self.distance, self.tide

    def step(self, action: int) -> tuple[float, bool]:
        self.distance -= action * self.tide * (0.5 + self.rng.random())
        self.tide = 0.2 if self.rng.random() < 0.5 else 1.8
        has_arrived = self.distance <= 0
        return 350 * has_arrived - action - 0.1, has_arrived

    @classmethod
    def select_naive_action(cls, observation: Any, history: History) -> int:
        """Runs the engine in any tide."""
        return 1

    @classmethod
    def select_reference_action(cls, observation: Any, history: History) -> int:
        """Anchors in an adverse tide, which lowers the cost of a mile from 1.1 to 0.67."""
        return int(observation[1] > 1.5)


# A hidden state, which --history reveals.


@register_task
class Conveyor(Simulator):
    """A delayed action: keep a hopper at its target level with a belt that is 3 steps long."""

    action_count, time_limit, final_episodes, history = 3, 60, 300, 3

    def __init__(self, rng: random.Random) -> None:
        super().__init__(rng)
        self.level, self.belt = rng.uniform(-3, 3), [0, 0, 0]

    def get_observation(self) -> Any:
        return (self.level,)

    def step(self, action: int) -> tuple[float, bool]:
        self.belt.append(action - 1)
        level = self.level + 2 * self.belt.pop(0) + 0.8 * (self.rng.random() - 0.5)
        self.level = max(-15, min(level, 15))
        return -abs(self.level), False

    @classmethod
    def select_naive_action(cls, observation: Any, history: History) -> int:
        """Corrects the level outside a dead band of 3, the best whole width."""
        return quantize_control(-observation[0] / 6)

    @classmethod
    def select_reference_action(cls, observation: Any, history: History) -> int:
        """Corrects the level predicted for when the belt's contents have arrived."""
        return quantize_control(-observation[0] / 2 - sum(action - 1 for action in history.actions))


@register_task
class Puck(Simulator):
    """A hidden velocity: push a puck to the origin, observing only its position."""

    action_count, time_limit, final_episodes, history = 3, 80, 200, 1

    def __init__(self, rng: random.Random) -> None:
        super().__init__(rng)
        self.position, self.velocity = rng.uniform(-3, 3), rng.uniform(-0.5, 0.5)

    def get_observation(self) -> Any:
        return (self.position,)

    def step(self, action: int) -> tuple[float, bool]:
        self.velocity = 0.95 * self.velocity + 0.2 * (action - 1) + 0.2 * (self.rng.random() - 0.5)
        self.position += self.velocity
        if abs(self.position) > 10:
            self.position, self.velocity = math.copysign(10, self.position), 0.0
        return -abs(self.position), False

    @classmethod
    def select_naive_action(cls, observation: Any, history: History) -> int:
        """Pushes towards the origin."""
        return quantize_control(-observation[0] / 0.4)

    @classmethod
    def select_reference_action(cls, observation: Any, history: History) -> int:
        """Tracks the speed from which braking ends at the origin."""
        position = observation[0]
        velocity = position - history.observations[-1][0] if history.observations else 0
        speed = -math.copysign(min(0.55 * math.sqrt(abs(position)), 0.7 * abs(position)), position)
        return quantize_control((speed - 0.95 * velocity) / 0.2)


# A finite horizon.


@register_task
class Diver(Simulator):
    """Earn by depth, and pay by depth when the air runs out. The time is not observed."""

    action_count, time_limit, final_episodes, history = 3, 40, 100, 1
    MAX_DEPTH, MOVE_PROBABILITY, INCOME, PENALTY = 10, 0.9, 0.1, 3

    def __init__(self, rng: random.Random) -> None:
        super().__init__(rng)
        self.depth, self.remaining_steps = rng.randrange(4), self.time_limit

    def get_observation(self) -> Any:
        return (self.depth,)

    def step(self, action: int) -> tuple[float, bool]:
        if self.rng.random() < self.MOVE_PROBABILITY:
            self.depth = max(0, min(self.depth + action - 1, self.MAX_DEPTH))
        self.remaining_steps -= 1
        is_last = self.remaining_steps == 0
        return (self.INCOME - self.PENALTY * is_last) * self.depth, is_last

    @classmethod
    @cache
    def compute_arrival_value(cls, depth: int, remaining_steps: int) -> float:
        """The reward for arriving at `depth`, plus the optimal return of `remaining_steps`."""
        if remaining_steps == 0:
            return (cls.INCOME - cls.PENALTY) * depth
        return cls.INCOME * depth + max(cls.compute_q_values(depth, remaining_steps))

    @classmethod
    def compute_q_values(cls, depth: int, remaining_steps: int) -> list[float]:
        return [
            cls.MOVE_PROBABILITY * cls.compute_arrival_value(next_depth, remaining_steps - 1)
            + (1 - cls.MOVE_PROBABILITY) * cls.compute_arrival_value(depth, remaining_steps - 1)
            for next_depth in (max(depth - 1, 0), depth, min(depth + 1, cls.MAX_DEPTH))
        ]

    @classmethod
    def select_naive_action(cls, observation: Any, history: History) -> int:
        """Descends, and stays at the bottom."""
        return 2

    @classmethod
    def select_reference_action(cls, observation: Any, history: History) -> int:
        """Optimal, by backward induction."""
        q_values = cls.compute_q_values(observation[0], cls.time_limit - history.step_index)
        return q_values.index(max(q_values))


@register_task
class Harvest(Simulator):
    """Sell 15 lots in 150 days to bids that rise. The days left are observed; gamma 1 is right."""

    action_count, time_limit, final_episodes = 2, 150, 100
    LOT_COUNT = 15

    def __init__(self, rng: random.Random) -> None:
        super().__init__(rng)
        self.lot_count, self.remaining_days = self.LOT_COUNT, self.time_limit
        self.bid = rng.random() * self.get_max_bid(self.remaining_days)

    @classmethod
    def get_max_bid(cls, remaining_days: int) -> float:
        return 15 - 5 * remaining_days / cls.time_limit

    def get_observation(self) -> Any:
        return self.bid, self.lot_count, self.remaining_days

    def step(self, action: int) -> tuple[float, bool]:
        reward = action * self.bid
        self.lot_count -= action
        self.remaining_days -= 1
        self.bid = self.rng.random() * self.get_max_bid(self.remaining_days)
        return reward, self.lot_count == 0 or self.remaining_days == 0

    @classmethod
    @cache
    def compute_reserve_prices(cls) -> list[list[float]]:
        """Returns the marginal value of a lot, indexed by [remaining_days - 1][lot_count - 1]."""
        values, reserve_prices = [0.0] * (cls.LOT_COUNT + 1), []
        for remaining_days in range(1, cls.time_limit + 1):
            prices = [values[count + 1] - values[count] for count in range(cls.LOT_COUNT)]
            reserve_prices.append(prices)
            max_bid = cls.get_max_bid(remaining_days)
            for count, price in enumerate(prices, 1):
                values[count] += max(max_bid - price, 0) ** 2 / (2 * max_bid)
        return reserve_prices

    @classmethod
    def select_naive_action(cls, observation: Any, history: History) -> int:
        """Accepts any bid above the day's mean."""
        return int(observation[0] > cls.get_max_bid(observation[2]) / 2)

    @classmethod
    def select_reference_action(cls, observation: Any, history: History) -> int:
        """Optimal, by backward induction."""
        bid, lot_count, remaining_days = observation
        return int(bid > cls.compute_reserve_prices()[remaining_days - 1][lot_count - 1])


# A short effective horizon.


@register_task
class Pursuit(Simulator):
    """A small action gap in pixels: catch a wandering target on an 8x8 torus, again and again."""

    action_count, time_limit, final_episodes, steps = 4, 50, 200, 100_000
    MOVES = ((0, 1), (1, 0), (0, -1), (-1, 0))

    def __init__(self, rng: random.Random) -> None:
        super().__init__(rng)
        self.position, self.target = divmod(rng.randrange(64), 8), divmod(rng.randrange(64), 8)

    @classmethod
    def move_cell(cls, cell: tuple[int, int], action: int) -> tuple[int, int]:
        return (cell[0] + cls.MOVES[action][0]) % 8, (cell[1] + cls.MOVES[action][1]) % 8

    @staticmethod
    def find_cell(image: Any, channel: int) -> tuple[int, int]:
        return divmod(int(image[::3, ::3, channel].argmax()), 8)

    def get_observation(self) -> Any:
        image = np.zeros((24, 24, 3), np.uint8)
        for channel, (row, column) in enumerate((self.position, self.target)):
            image[3 * row : 3 * row + 3, 3 * column : 3 * column + 3, channel] = 255
        return image

    def step(self, action: int) -> tuple[float, bool]:
        self.position = self.move_cell(self.position, action)
        if self.position == self.target:
            self.target = divmod(self.rng.randrange(64), 8)
            return 1.0, False
        if self.rng.random() < 0.1:
            self.target = self.move_cell(self.target, self.rng.randrange(4))
        return 0.0, False

    @classmethod
    def select_naive_action(cls, observation: Any, history: History) -> int:
        """Visits every cell in a cycle, ignoring the target."""
        return int(sum(cls.find_cell(observation, 0)) % 8 == 7)

    @classmethod
    def select_reference_action(cls, observation: Any, history: History) -> int:
        """Takes a shortest path, along the axis with the larger distance first."""
        position, target = cls.find_cell(observation, 0), cls.find_cell(observation, 1)
        rows, columns = ((target[axis] - position[axis] + 4) % 8 - 4 for axis in (0, 1))
        if abs(rows) > abs(columns):
            return 1 if rows > 0 else 3
        return 0 if columns > 0 else 2


@register_task
class Banner(Simulator):
    """Noisy rewards: show one of four banners. The choice does not affect later visitors."""

    action_count, time_limit, final_episodes = 4, 200, 300

    def __init__(self, rng: random.Random) -> None:
        super().__init__(rng)
        self.visitor = rng.uniform(-1, 1), rng.uniform(-1, 1), rng.uniform(-1, 1)

    @staticmethod
    def compute_mean_rewards(visitor: tuple[float, float, float]) -> tuple[float, ...]:
        age, income, hour = visitor
        return 0.2, 0.8 * age, 0.6 * income - 0.5 * age, 1.2 * income * hour

    def get_observation(self) -> Any:
        return self.visitor

    def step(self, action: int) -> tuple[float, bool]:
        reward = self.compute_mean_rewards(self.visitor)[action] + self.rng.gauss(0, 1)
        sample = self.rng.random
        self.visitor = 2 * sample() - 1, 2 * sample() - 1, 2 * sample() - 1
        return reward, False

    @classmethod
    def select_naive_action(cls, observation: Any, history: History) -> int:
        """Shows the banner that is best on average."""
        return 0

    @classmethod
    def select_reference_action(cls, observation: Any, history: History) -> int:
        """Optimal: maximizes the mean reward."""
        mean_rewards = cls.compute_mean_rewards(observation)
        return mean_rewards.index(max(mean_rewards))
