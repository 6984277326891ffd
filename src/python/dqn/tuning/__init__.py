"""Searches for good options with Optuna, and writes them as a file that `dqn train` takes.

Other flags apply to every run, such as --env gym:Taxi-v4. docs/scaling.md has the method.
"""
