"""Tasks that were written after the default options had been fixed."""

import math
from collections.abc import Iterator
from itertools import product

from .mdp import Outcome, make_bernoulli, make_poisson, make_random_walk, register_task


@register_task(start_states=[(3, 0)], action_count=3, time_limit=365)
def step_spares(state: tuple[int, int], action: int) -> Iterator[Outcome]:
    """Stock spare parts with a random lead time and a large stockout cost; rewards are in yen."""
    stock, on_order = state
    order_size = min(action, 8 - stock - on_order)
    pending_count = on_order + order_size
    for (p, has_arrived), (q, demand) in product(
        make_bernoulli(0.3 * (pending_count > 0)), make_poisson(0.25, 3)
    ):
        remaining_stock = max(stock - demand, 0)
        cost = 4000 * remaining_stock + 15_000 * (order_size > 0) + 900_000 * max(demand - stock, 0)
        yield (
            p * q,
            (remaining_stock + has_arrived * pending_count, pending_count * (1 - has_arrived)),
            -cost,
        )


@register_task(start_states=[(0, 0, 0)], action_count=2, time_limit=600, reward_noise=2e-4)
def step_crossing(state: tuple[int, int, int], action: int) -> Iterator[Outcome]:
    """Give green to one of two roads; a change loses a step, and delay is counted in hours."""
    main_queue, side_queue, green_road = state
    is_flowing = action == green_road
    for (p, main_arrivals), (q, side_arrivals) in product(
        make_poisson(0.7, 3), make_bernoulli(0.3)
    ):
        next_queues = (
            min(max(main_queue - 2 * (is_flowing and green_road == 0), 0) + main_arrivals, 14),
            min(max(side_queue - 2 * (is_flowing and green_road == 1), 0) + side_arrivals, 14),
        )
        yield p * q, (*next_queues, action), -(main_queue + side_queue) / 3600


@register_task(
    start_states=[(price, 0) for price in range(280, 340, 10)], action_count=3, time_limit=60
)
def step_house(state: tuple[int, int], action: int) -> Iterator[Outcome]:
    """Lower, hold or raise the asking price of a house, in thousands, while the mortgage runs."""
    asking_price, market_level = min(max(state[0] + 10 * (action - 1), 220), 420), state[1]
    sale_probability = 0.4 / (1 + math.exp((asking_price - 300 - 25 * market_level) / 18))
    yield sale_probability, None, 1000 * (asking_price - 200)
    for p, next_level in make_random_walk(market_level + 1, 3, 0.1):
        yield (1 - sale_probability) * p, (asking_price, next_level - 1), -1200


@register_task(start_states=[(0, 2, 4)], action_count=2, time_limit=168)
def step_generator(state: tuple[int, int, int], action: int) -> Iterator[Outcome]:
    """Run a power plant with a start-up cost and a fixed lease, under prices that may spike."""
    is_running, price_level, fuel_price = state
    for (p, next_level), (q, has_spike), (r, next_fuel_level) in product(
        make_random_walk(price_level, 7, 0.2),
        make_bernoulli(0.002 * price_level),
        make_random_walk(fuel_price - 3, 3, 0.05),
    ):
        margin = 100 * (20 + 8 * price_level + 600 * has_spike - 12 * fuel_price)
        reward = action * (margin - 2500 * (not is_running)) - 30_000
        yield p * q * r, (action, next_level, next_fuel_level + 3), reward
