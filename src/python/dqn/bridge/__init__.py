"""Steps Gymnasium environments for the trainer; its client is env/gymnasium/gym_worker.cpp.

The trainer embeds these files and runs boot.py in the user's interpreter, where they form the
package dqn_gym. So they import nothing from the rest of dqn, and must run on Python 3.10.
"""
