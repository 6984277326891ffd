"""Tasks that were written after the off-policy estimator had been tuned."""

from collections.abc import Iterator
from itertools import product

from ..untuned.mdp import Outcome, make_bernoulli, make_poisson, make_random_walk, register_task


@register_task(start_states=[(1, 0), (2, 0), (3, 0)], action_count=3, time_limit=36)
def step_subscription(state: tuple[int, int], action: int) -> Iterator[Outcome]:
    """Send a customer nothing, a newsletter or a discount; messages tire, and discounts cost."""
    interest, fatigue = state
    fatigue = max(fatigue - 1, 0) if action == 0 else min(fatigue + 1, 4)
    churn_probability = (0.16 - 0.035 * interest + 0.03 * fatigue) * (0.4 if action == 2 else 1)
    yield churn_probability, None, 0
    rise_probability = [0.02, 0.5, 0.25][action] / (1 + 0.3 * fatigue)
    for (p, increase), (q, decrease) in product(
        make_bernoulli(rise_probability), make_bernoulli(0.15)
    ):
        next_interest = min(max(interest + increase - decrease, 0), 4)
        yield (
            (1 - churn_probability) * p * q,
            (next_interest, fatigue),
            8 + 2 * interest - 9 * (action == 2),
        )


@register_task(start_states=[(6, 1), (3, 1)], action_count=3, time_limit=120, reward_noise=0.5)
def step_irrigation(state: tuple[int, int], action: int) -> Iterator[Outcome]:
    """Water a field by 0 to 2 units under a changing forecast; the crop likes a middle moisture."""
    moisture, forecast = state
    for (p, next_forecast), (q, rain), (r, evaporation) in product(
        make_random_walk(forecast, 3, 0.25),
        make_bernoulli(0.05 + 0.3 * forecast),
        make_bernoulli(0.9 - 0.3 * forecast),
    ):
        next_moisture = min(max(moisture + action + 2 * rain - 1 - evaporation, 0), 11)
        yield (
            p * q * r,
            (next_moisture, next_forecast),
            10 - 0.4 * (next_moisture - 6) ** 2 - 1.5 * action,
        )


@register_task(start_states=[(0, 0, 1)], action_count=2, time_limit=90)
def step_shuttle(state: tuple[int, int, int], action: int) -> Iterator[Outcome]:
    """Send a shuttle of eight seats now or let the queue grow; it takes a random time to return."""
    queue_length, is_away, demand = state
    departs = action == 1 and not is_away
    waiting_count = max(queue_length - 8 * departs, 0)
    for (p, arrival_count), (q, has_returned), (r, next_demand) in product(
        make_poisson(0.5 + 0.6 * demand, 4), make_bernoulli(0.6), make_random_walk(demand, 3, 0.08)
    ):
        next_state = (
            min(waiting_count + arrival_count, 14),
            int(departs or (is_away and not has_returned)),
            next_demand,
        )
        yield p * q * r, next_state, -waiting_count - 22 * departs
