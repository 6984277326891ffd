"""The success criterion for bit flipping, shared by dqn and Stable-Baselines3."""

MAX_STEPS, EVALUATION_INTERVAL = 200_000, 2500
EPISODE_COUNT, MIN_SUCCESS_RATE = 100, 0.95
