"""The structured tasks that were written after the default options were chosen."""

import math
import random
from functools import cache
from typing import Any

from .task import History, Simulator, register_task

# Fine control beside a large penalty.


@register_task
class Compressor(Simulator):
    """Recycle as little gas as keeps the flow above the surge limit. A surge costs 200."""

    action_count, time_limit, final_episodes = 4, 200, 700
    VALVE_INCREMENTS = (-1, 0, 2, 8)  # in percent: the valve opens faster than it closes
    SURGE_FLOW, MIN_DEMAND, MAX_DEMAND, VALVE_GAIN = 60, 35, 55, 0.5
    FLOW_MARGIN = 2.25

    def __init__(self, rng: random.Random) -> None:
        super().__init__(rng)
        self.demand, self.valve_opening = rng.uniform(42, 48), 60
        self.flow = self.demand + self.VALVE_GAIN * self.valve_opening

    def get_observation(self) -> Any:
        return self.flow, self.demand, self.valve_opening

    def step(self, action: int) -> tuple[float, bool]:
        self.valve_opening = max(0, min(self.valve_opening + self.VALVE_INCREMENTS[action], 100))
        # The demand rises gradually, and drops by up to 4 when a consumer shuts down.
        change = -4 * self.rng.random() if self.rng.random() < 0.1 else 0.5 * self.rng.random()
        self.demand = max(self.MIN_DEMAND, min(self.demand + change, self.MAX_DEMAND))
        self.flow += 0.4 * (self.demand + self.VALVE_GAIN * self.valve_opening - self.flow)
        if self.flow < self.SURGE_FLOW:
            return -200.0, True
        return -0.01 * self.valve_opening, False

    @classmethod
    def select_naive_action(cls, observation: Any, history: History) -> int:
        """Holds the smallest valve opening that prevents a surge at MIN_DEMAND."""
        return int(cls.MIN_DEMAND + cls.VALVE_GAIN * (observation[2] - 1) <= cls.SURGE_FLOW)

    @classmethod
    def select_reference_action(cls, observation: Any, history: History) -> int:
        """Selects the smallest opening whose steady-state flow is FLOW_MARGIN above SURGE_FLOW."""
        _, demand, valve_opening = observation
        min_increment = (cls.SURGE_FLOW + cls.FLOW_MARGIN - demand) / cls.VALVE_GAIN - valve_opening
        return sum(increment < min_increment for increment in cls.VALVE_INCREMENTS[:-1])


# A payoff hundreds of steps away.


@register_task
class Kiln(Simulator):
    """Anneal a glass casting. It is sold once cool, at a price that falls with residual stress."""

    action_count, time_limit, final_episodes = 3, 800, 20
    COOLING_RATES = (0, 1, 4)  # degrees per step
    ANNEALING_POINT, STRAIN_POINT, UNLOADING_TEMPERATURE = 520, 440, 120
    SOAK_STRESS = 0.23

    def __init__(self, rng: random.Random) -> None:
        super().__init__(rng)
        self.temperature, self.stress = float(self.ANNEALING_POINT), rng.uniform(2.5, 3.5)

    def get_observation(self) -> Any:
        return self.temperature, self.stress

    def step(self, action: int) -> tuple[float, bool]:
        cooling_rate = self.COOLING_RATES[action] * (0.8 + 0.4 * self.rng.random())
        if self.temperature > self.STRAIN_POINT:
            relaxation_rate = 0.012 * math.exp((self.temperature - self.ANNEALING_POINT) / 30)
            self.stress += 0.002 * cooling_rate**2 - relaxation_rate * self.stress
        self.temperature -= cooling_rate
        is_cool = self.temperature <= self.UNLOADING_TEMPERATURE
        return is_cool * 100 / (1 + self.stress**2) - 0.1, is_cool

    @classmethod
    def select_naive_action(cls, observation: Any, history: History) -> int:
        """Cools slowly to STRAIN_POINT, then quickly, without first holding the temperature."""
        return 1 if observation[0] > cls.STRAIN_POINT else 2

    @classmethod
    def select_reference_action(cls, observation: Any, history: History) -> int:
        """Holds ANNEALING_POINT until the stress relaxes to SOAK_STRESS, then cools."""
        temperature, stress = observation
        if temperature >= cls.ANNEALING_POINT and stress > cls.SOAK_STRESS:
            return 0
        return cls.select_naive_action(observation, history)


# A hidden state, which --history reveals.


@register_task
class Antenna(Simulator):
    """A hidden sign: point at a moving transmitter, observing only the signal strength."""

    action_count, time_limit, final_episodes, history = 3, 100, 1000, 1
    TURN_ANGLE = 0.2  # radians
    SCAN_THRESHOLD, TRACKING_THRESHOLD = 0.7, 0.98

    def __init__(self, rng: random.Random) -> None:
        super().__init__(rng)
        self.pointing_error = rng.uniform(-1, 1)

    def get_observation(self) -> Any:
        return (self.compute_signal(),)

    def compute_signal(self) -> float:
        return math.exp(1.5 * (math.cos(self.pointing_error) - 1))

    def step(self, action: int) -> tuple[float, bool]:
        self.pointing_error += self.TURN_ANGLE * (action - 1) + 0.4 * (self.rng.random() - 0.5)
        return self.compute_signal() - 0.02 * (action != 1), False

    @classmethod
    def select_naive_action(cls, observation: Any, history: History) -> int:
        """Scans in one direction while the signal is below SCAN_THRESHOLD."""
        return 2 if observation[0] < cls.SCAN_THRESHOLD else 1

    @classmethod
    def select_reference_action(cls, observation: Any, history: History) -> int:
        """Hill climbing below TRACKING_THRESHOLD: reverses a turn after which the signal fell."""
        if observation[0] >= cls.TRACKING_THRESHOLD:
            return 1
        if not history.actions or history.actions[-1] == 1:
            return 2
        has_signal_risen = observation[0] > history.observations[-1][0]
        return history.actions[-1] if has_signal_risen else 2 - history.actions[-1]


# A finite horizon.


@register_task
class Workshop(Simulator):
    """Coat parts (action 0) or cure them (1). Uncured parts are scrapped when the shift ends."""

    action_count, time_limit, final_episodes = 2, 60, 1000
    RACK_CAPACITY, COMPLETION_PROBABILITY = 16, 0.9
    MATERIAL_COST, SALE_PRICE, CHANGEOVER_COST = 3, 5, 4
    BATCH_SIZE = 8

    def __init__(self, rng: random.Random) -> None:
        super().__init__(rng)
        self.part_count, self.operation, self.remaining_steps = 0, 0, rng.randint(30, 60)

    @classmethod
    def compute_transition(
        cls, part_count: int, operation: int, action: int, is_completed: bool
    ) -> tuple[float, int]:
        """Returns the reward and the next `part_count`. Changing `operation` takes one step."""
        if action != operation:
            return -cls.CHANGEOVER_COST, part_count
        if is_completed and operation == 0 and part_count < cls.RACK_CAPACITY:
            return -cls.MATERIAL_COST, part_count + 1
        if is_completed and operation == 1 and part_count > 0:
            return cls.SALE_PRICE, part_count - 1
        return 0, part_count

    def get_observation(self) -> Any:
        return self.part_count, self.operation, self.remaining_steps

    def step(self, action: int) -> tuple[float, bool]:
        is_completed = self.rng.random() < self.COMPLETION_PROBABILITY
        reward, self.part_count = self.compute_transition(
            self.part_count, self.operation, action, is_completed
        )
        self.operation = action
        self.remaining_steps -= 1
        return float(reward), self.remaining_steps == 0

    @classmethod
    @cache
    def compute_q_values(
        cls, part_count: int, operation: int, remaining_steps: int
    ) -> tuple[float, ...]:
        q_values = [0.0] * cls.action_count
        if remaining_steps > 0:
            outcomes = (True, cls.COMPLETION_PROBABILITY), (False, 1 - cls.COMPLETION_PROBABILITY)
            for action in range(cls.action_count):
                for is_completed, probability in outcomes:
                    reward, next_count = cls.compute_transition(
                        part_count, operation, action, is_completed
                    )
                    next_value = max(cls.compute_q_values(next_count, action, remaining_steps - 1))
                    q_values[action] += probability * (reward + next_value)
        return tuple(q_values)

    @classmethod
    def select_naive_action(cls, observation: Any, history: History) -> int:
        """Coats and cures batches of BATCH_SIZE, the best fixed size, ignoring the time left."""
        part_count, operation, _ = observation
        return int(part_count > 0 if operation else part_count >= cls.BATCH_SIZE)

    @classmethod
    def select_reference_action(cls, observation: Any, history: History) -> int:
        """Optimal, by backward induction."""
        q_values = cls.compute_q_values(*observation)
        return q_values.index(max(q_values))
