"""The tasks on which the default options were chosen."""

import math
from collections.abc import Iterator
from itertools import product

from .mdp import Outcome, make_bernoulli, make_poisson, make_random_walk, register_task


@register_task(start_states=[(stock,) for stock in range(20)], action_count=6, time_limit=200)
def step_warehouse(state: tuple[int], action: int) -> Iterator[Outcome]:
    """Order pallets in fives against lost sales, with a charge for each delivery, in dollars."""
    order_size = 5 * action
    stock = min(state[0] + order_size, 40)
    for p, demand in make_poisson(6, 18):
        remaining_stock = max(stock - demand, 0)
        yield (
            p,
            (remaining_stock,),
            -(900 * (order_size > 0) + 60 * remaining_stock + 700 * max(demand - stock, 0)),
        )


@register_task(start_states=[(4, 4)], action_count=9, time_limit=150)
def step_blood_bank(state: tuple[int, int], action: int) -> Iterator[Outcome]:
    """Stock that arrives a day after the order and keeps for two, at costs of millions."""
    old_stock, fresh_stock = state
    for p, demand in make_poisson(4, 12):
        expired_count, shortage = (
            max(old_stock - demand, 0),
            max(demand - old_stock - fresh_stock, 0),
        )
        remaining_stock = max(fresh_stock - max(demand - old_stock, 0), 0)
        yield (
            p,
            (remaining_stock, action),
            -(1.1e6 * expired_count + 1.6e6 * shortage + 1e5 * remaining_stock),
        )


@register_task(start_states=[(0,)], action_count=3, time_limit=300)
def step_turbine(state: tuple[int], action: int) -> Iterator[Outcome]:
    """Run, service or replace a machine whose rare failure costs sixty services."""
    wear = [state[0], max(state[0] - 3, 0), 0][action]
    failure_probability = 0.0002 * 1.7**wear
    yield failure_probability, (0,), -90_000
    for p, wear_increase in make_bernoulli(0.3):
        yield (
            (1 - failure_probability) * p,
            (min(wear + wear_increase, 11),),
            -[0, 1500, 3200][action] - 20 * wear,
        )


@register_task(start_states=[(0, 0, 0)], action_count=4, time_limit=250, reward_noise=3)
def step_fleet(state: tuple[int, int, int], action: int) -> Iterator[Outcome]:
    """Assign one crew to three pumps of different value; fixed costs are 500 times the revenue."""
    wear_levels = [0 if action == pump + 1 else wear for pump, wear in enumerate(state)]
    revenue = sum(
        pump_value * (1 - (wear_level / 4) ** 2)
        for pump_value, wear_level in zip((4, 7, 10), wear_levels, strict=True)
    )
    for wear_outcomes in product(make_bernoulli(0.25), make_bernoulli(0.15), make_bernoulli(0.2)):
        next_state = tuple(
            min(wear + wear_increase, 4)
            for wear, (_, wear_increase) in zip(wear_levels, wear_outcomes, strict=True)
        )
        yield (
            math.prod(p for p, _ in wear_outcomes),
            next_state,
            revenue - 12 * (action > 0) - 10_000,
        )


@register_task(start_states=[(0, 1)], action_count=2, time_limit=1000)
def step_admission(state: tuple[int, int], action: int) -> Iterator[Outcome]:
    """Admit or reject jobs that pay 1, 3 or 9 cents, with a holding cost per queued job."""
    queue_length, fare = state
    admitted_count = action if queue_length < 15 else 0
    for (p, served_count), next_fare in product(make_bernoulli(0.45), (1, 3, 9)):
        reward = 0.01 * fare * admitted_count - 0.003 * queue_length
        yield p / 3, (max(queue_length + admitted_count - served_count, 0), next_fare), reward


@register_task(start_states=[(0, 0)], action_count=4, time_limit=400, reward_noise=2e-6)
def step_servers(state: tuple[int, int], action: int) -> Iterator[Outcome]:
    """How many servers to keep on under a load that shifts; costs are in millionths."""
    queue_length, load = state
    for (p, arrival_count), (q, next_load) in product(
        make_poisson(0.5 + 0.8 * load, 5), make_random_walk(load, 3, 0.05)
    ):
        backlog = max(queue_length + arrival_count - action, 0)
        cost = 2 * action + 0.6 * min(backlog, 20) + 10 * max(backlog - 20, 0)
        yield p * q, (min(backlog, 20), next_load), -1e-6 * cost


@register_task(start_states=[(12, 30)], action_count=5, time_limit=30)
def step_airline(state: tuple[int, int], action: int) -> Iterator[Outcome]:
    """Price twelve seats over thirty days, during which price sensitivity falls."""
    seat_count, remaining_days = state
    fare = (80, 140, 220, 320, 450)[action]
    for p, buyer_count in make_poisson(2.2 * math.exp(-fare / (190 - 3.5 * remaining_days)), 4):
        sold_count = min(buyer_count, seat_count)
        yield (
            p,
            (seat_count - sold_count, remaining_days - 1)
            if remaining_days > 1 and sold_count < seat_count
            else None,
            fare * sold_count,
        )


@register_task(product(range(18, 78, 4), (20e3, 35e3, 60e3, 110e3)), action_count=8, time_limit=1)
def step_quote(state: tuple[int, float], action: int) -> Iterator[Outcome]:
    """Quote one price given a customer's age and income; the purchase probability is low."""
    customer_age, income = state
    price = 100 + 60 * action
    reservation_price = 90 + income / 400 + 60 * math.sin(customer_age / 9)
    for p, is_bought in make_bernoulli(0.5 / (1 + math.exp((price - reservation_price) / 35))):
        yield p, None, is_bought * (price - 70)


@register_task(start_states=[(0, 0, 1)], action_count=3, time_limit=240)
def step_battery(state: tuple[int, int, int], action: int) -> Iterator[Outcome]:
    """Buy and sell power through the day, in millions of dollars, so that an hour brings 1e-5."""
    charge, hour, market_level = state
    next_charge = min(max(charge + action - 1, 0), 6)
    price = 40 + 25 * math.sin((hour - 11) * math.pi / 12) + 12 * (market_level - 1)
    reward = 1e-6 * price * (charge - next_charge) * (0.85 if next_charge < charge else 1)
    for p, next_market_level in make_random_walk(market_level, 3, 0.15):
        yield p, (next_charge, (hour + 1) % 24, next_market_level), reward


@register_task(product((15, 18, 21), (-10, 0, 10)), action_count=4, time_limit=48, reward_noise=0.5)
def step_heating(state: tuple[int, int], action: int) -> Iterator[Outcome]:
    """Keep a house near 21 degrees in changing weather, under a large standing charge."""
    indoor_temperature, outdoor_temperature = state
    mean_temperature = (
        indoor_temperature + 0.1 * (outdoor_temperature - indoor_temperature) + 1.4 * action
    )
    for (p, round_up), (q, weather) in product(
        make_bernoulli(mean_temperature % 1), make_random_walk(outdoor_temperature // 5 + 2, 5, 0.1)
    ):
        next_temperature = min(max(math.floor(mean_temperature) + round_up, 8), 30)
        yield (
            p * q,
            (next_temperature, 5 * weather - 10),
            -250 - 0.8 * action - 0.3 * (next_temperature - 21) ** 2,
        )


@register_task(
    start_states=[(0, case_strength) for case_strength in range(1, 6)], action_count=2, time_limit=5
)
def step_lawsuit(state: tuple[int, int], action: int) -> Iterator[Outcome]:
    """Settle, or pay for another round on the way to a rare award of ten million."""
    stage, case_strength = state
    if action == 0:
        yield 1, None, 90_000 + 10_000 * case_strength
    elif stage == 2:
        for p, is_won in make_bernoulli(0.002 * case_strength**2.2):
            yield p, None, 1e7 * is_won - 20_000
    else:
        for p, next_strength in make_random_walk(case_strength, 7, 0.25):
            yield p, (stage + 1, next_strength), -15_000


@register_task(start_states=[(risk,) for risk in range(6)], action_count=3, time_limit=52)
def step_cargo(state: tuple[int], action: int) -> Iterator[Outcome]:
    """Insure none, half or all of a weekly shipment that is seldom lost."""
    (risk,) = state
    insured_fraction = action / 2
    for (p, is_lost), (q, next_risk) in product(
        make_bernoulli(0.001 * 2.2**risk), make_random_walk(risk, 6, 0.3)
    ):
        yield (
            p * q,
            (next_risk,),
            4000 - 2500 * insured_fraction - 250_000 * is_lost * (1 - insured_fraction),
        )


@register_task(start_states=[(300,)], action_count=5, time_limit=2000)
def step_fishery(state: tuple[int], action: int) -> Iterator[Outcome]:
    """Catch tonnes of a stock that regrows slowly when it is thin, over a very long episode."""
    catch_size = min(30 * action, state[0] - 20)
    remaining_stock = state[0] - catch_size
    for growth_rate in (0.1, 0.25, 0.4):
        mean_stock = (
            remaining_stock + growth_rate * remaining_stock * (1 - remaining_stock / 800)
        ) / 10
        for p, round_up in make_bernoulli(mean_stock % 1):
            yield (
                p / 3,
                (10 * min(math.floor(mean_stock) + round_up, 80),),
                1800 * catch_size - 9000 * (action > 0),
            )


@register_task(
    start_states=[(20, water_level, 1) for water_level in (4, 8, 12)], action_count=4, time_limit=20
)
def step_reservoir(state: tuple[int, int, int], action: int) -> Iterator[Outcome]:
    """Release water over a season that ends, with wages that outweigh what it earns."""
    remaining_weeks, water_level, market_level = state
    release_volume = min(action, water_level)
    reward = 1000 * (1 + market_level) * release_volume**0.7 - 8000
    for (p, rain), (q, next_market_level) in product(
        make_poisson(0.8, 3), make_random_walk(market_level, 4, 0.3)
    ):
        yield (
            p * q,
            (remaining_weeks - 1, min(water_level - release_volume + rain, 15), next_market_level)
            if remaining_weeks > 1
            else None,
            reward,
        )
