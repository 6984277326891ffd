"""`--history N`, against a frame stack on a Python wrapper that makes the same frames."""

import csv
import io
from functools import partial

import gymnasium
import numpy as np
import onnxruntime
import pytest
import torch
from conftest import read_episodes, read_log_rows, read_summary, skip_if_sanitized
from dqn import evaluate, export, load, train
from gymnasium import spaces
from gymnasium.wrappers import TimeLimit, TransformObservation
from support.history import HistoryFrames, RandomWalkEnv
from support.pages import read_embedded_json
from support.spaces import ACTION_SPACES, MIXED_SPACE, BitFlipEnv

pytestmark = [skip_if_sanitized, pytest.mark.usefixtures("temporary_cwd")]

HISTORY_LENGTH = 2
DEFAULT_MAX_STEP_INDEX = 1000
SHORT_RUN_OPTIONS = {"steps": 300, "hidden": [16], "eval_every": 0, "final_episodes": 4}
SHORT_RUN_OPTIONS |= {"threads": 1, "report": False, "tensorboard": False, "verbose": False}
SHORT_RUN_ARGS = ["--steps", 600, "--hidden", 16, "--eval-every", 300, "--final-episodes", 4]
TIME_LIMIT = 6


def make_masked_env():
    action_space = spaces.Discrete(3, start=-1)
    return TimeLimit(RandomWalkEnv(spaces.Box(-5, 5, (2,)), action_space, True), TIME_LIMIT)


def make_image_env():
    return RandomWalkEnv(spaces.Box(0, 255, (7, 9, 3), np.uint8), ACTION_SPACES["few"])


def make_dict_env():
    return TimeLimit(RandomWalkEnv(MIXED_SPACE, ACTION_SPACES["many"]), TIME_LIMIT)


def make_discrete_env():
    return RandomWalkEnv(spaces.Discrete(4, start=2), ACTION_SPACES["tuple"])


def flatten_observation(value):
    """Returns the flat layout of exports. Dicts are in the order of their spaces."""
    if isinstance(value, dict | tuple):
        parts = value.values() if isinstance(value, dict) else value
        return np.concatenate([flatten_observation(part) for part in parts])
    return np.ravel(value).astype(np.float32)


def read_weights(run):
    return [tensor.tolist() for tensor in torch.jit.load(run.path / "policy.pt").parameters()]


def train_with_twin(env, twin_env, **options):
    """Returns the run with a history and its twin, after asserting that they are identical."""
    options = SHORT_RUN_OPTIONS | options
    run = train(env, history=HISTORY_LENGTH, **options)
    twin_run = train(twin_env, frame_stack=HISTORY_LENGTH + 1, **options)
    assert run.summary["updates"] > 20
    assert read_episodes(run.path) == read_episodes(twin_run.path)
    assert read_weights(run) == read_weights(twin_run)
    assert run.summary["eval_return"] == twin_run.summary["eval_return"]
    return run, twin_run


class StackedTwinPolicy:
    """The twin run's TorchScript policy, on a list of the episode's frames."""

    def __init__(self, twin_run):
        self.script, self.frames, self.cell_state = (
            torch.jit.load(twin_run.path / "policy.pt"),
            [],
            (),
        )

    def compute_q_values(self, frame):
        self.frames.append(flatten_observation(frame))
        stack = ([self.frames[0]] * HISTORY_LENGTH + self.frames)[-HISTORY_LENGTH - 1 :]
        result = self.script(torch.from_numpy(np.concatenate(stack))[None], *self.cell_state)
        q_values, *self.cell_state = result if isinstance(result, tuple) else [result]
        return q_values[0].numpy()


@pytest.mark.parametrize(
    ("make_env", "max_step_index", "options"),
    [
        (make_masked_env, TIME_LIMIT, {"envs": 3}),
        (make_image_env, DEFAULT_MAX_STEP_INDEX, {}),
        (make_dict_env, TIME_LIMIT, {"recurrent": "lstm", "memory_size": 4}),
    ],
)
def test_training_and_exports_match_twin(make_env, max_step_index, options):
    def make_twin_env():
        return HistoryFrames(make_env(), max_step_index)

    run, twin_run = train_with_twin(make_env, make_twin_env, **options)
    policy, script = run.policy, torch.jit.load(run.path / "policy.pt")
    session = onnxruntime.InferenceSession(export(run, "policy.onnx"))
    env, actions = make_twin_env(), policy.metadata["actions"]
    env.action_space.seed(0)
    action_starts = [choice["start"] for choice in actions.get("choices", [actions])]
    for seed in range(2):
        twin_policy, state, script_state = StackedTwinPolicy(twin_run), None, None
        onnx_state = np.zeros((1, session.get_inputs()[-1].shape[1]), np.float32)
        frame, info = env.reset(seed=seed)
        for step in range(TIME_LIMIT + 3):  # past the time limit, where the step index saturates
            expected = pytest.approx(twin_policy.compute_q_values(frame), rel=1e-4, abs=1e-5)
            observation, mask = env.plain_observation, info.get("action_mask")
            assert policy.q_values(observation, state) == expected
            action, state = policy.predict(observation, state, action_masks=mask)

            inputs = {"obs": flatten_observation(observation)[None]}
            inputs["obs"] = inputs["obs"].reshape(1, *policy.metadata["observation"]["shape"])
            inputs |= {} if mask is None else {"mask": mask[None]}
            tensors = {name: torch.from_numpy(array) for name, array in inputs.items()}
            script_q, forward_state = script(tensors["obs"], script_state)
            script_action, script_state = script.act(**tensors, state=script_state)
            onnx_q, onnx_action, onnx_state = session.run(None, inputs | {"state": onnx_state})
            assert script_q[0].numpy() == expected and onnx_q[0] == expected
            assert script_action[0].tolist() == onnx_action[0].tolist() == action.tolist()
            assert mask is not None or torch.equal(forward_state, script_state)

            if step % 2 == 1:
                action = env.action_space.sample()
                state = policy.set_action(state, action)
                script_state = script.set_action(script_state, torch.tensor(action)[None])
                onnx_state[:, -len(action_starts) :] = np.ravel(action) - action_starts
            frame, *_, info = env.step(action)


def test_next_step_autoreset_matches_twin():
    def make_twin_env():
        return HistoryFrames(make_discrete_env(), DEFAULT_MAX_STEP_INDEX)

    make_vector_env = partial(gymnasium.vector.SyncVectorEnv, autoreset_mode="NextStep")
    # The twin has another placeholder for a skipped step, which only `normalize` would see.
    run, _ = train_with_twin(
        make_vector_env([make_discrete_env] * 2),
        make_vector_env([make_twin_env] * 2),
        normalize=False,
    )
    # A batch of Tuple actions is one array per choice, and `episode_start` resets one row.
    policy, observations = run.policy, np.array([2, 3, 5])
    state = policy.set_action(policy.predict(observations)[1], ([1, 2, 3], [3, 0, 1]))
    values = policy.q_values(observations, state, episode_start=[True, False, False])
    assert values[0] == pytest.approx(policy.q_values(2), abs=1e-5)
    single_state = policy.set_action(policy.predict(5)[1], (3, 1))
    assert values[2] == pytest.approx(policy.q_values(5, single_state), abs=1e-5)
    assert values[2] != pytest.approx(policy.q_values(5), abs=1e-5)


def test_hindsight_matches_twin():
    def make_twin_env():
        return HistoryFrames(BitFlipEnv(4), DEFAULT_MAX_STEP_INDEX)

    train_with_twin(partial(BitFlipEnv, 4), make_twin_env, hindsight=True)


def test_bytes_are_scaled_without_normalize():
    def make_env():
        return RandomWalkEnv(spaces.Box(0, 200, (3,), np.uint8), spaces.Discrete(2))

    def make_twin_env():
        env = TransformObservation(
            make_env(), lambda x: x / np.float32(200), spaces.Box(0, 1, (3,))
        )
        return HistoryFrames(env, DEFAULT_MAX_STEP_INDEX)

    train_with_twin(make_env, make_twin_env, normalize=False)


def test_user_torso_gets_history_as_named_parts():
    class NamedPartsTorso(torch.nn.Module):
        def forward(self, parts: dict[str, torch.Tensor]) -> torch.Tensor:
            assert parts["observation"].shape[1:] == [3, 2]
            return torch.cat([parts["previous action"], parts["step index"].flatten(1)], 1)

    torso = torch.jit.script(NamedPartsTorso())
    run = train(make_masked_env, history=HISTORY_LENGTH, torso=torso, **SHORT_RUN_OPTIONS)
    script = torch.jit.load(run.path / "policy.pt")
    state = script(torch.zeros(1, 2))[1]
    values = [
        script(torch.full((1, 2), value), script.set_action(state, torch.tensor([action])))[0]
        for value, action in [(0.0, 0), (3.0, 0), (0.0, 1)]
    ]
    assert torch.equal(values[0], values[1]) and not torch.equal(values[0], values[2])
    export(run, "policy.onnx")  # which compares the model with policy.pt


@pytest.fixture(scope="module")
def masked_run(tmp_path_factory):
    options = SHORT_RUN_OPTIONS | {"out": tmp_path_factory.mktemp("history") / "run"}
    return train(make_masked_env, history=HISTORY_LENGTH, epsilon_end=1, **options)


def test_predict_records_exploratory_action(masked_run):
    policy, observations, masks = masked_run.policy, np.zeros((50, 2)), np.ones((50, 3))
    actions, state = policy.predict(observations, deterministic=False, action_masks=masks)
    assert len(set(actions)) > 1
    greedy_state = policy.predict(observations, action_masks=masks)[1]
    assert np.array_equal(state[0], policy.set_action(greedy_state, actions)[0])
    assert not np.array_equal(state[0], greedy_state[0])


def test_set_action_rejects_invalid_action(masked_run):
    policy, script = masked_run.policy, torch.jit.load(masked_run.path / "policy.pt")
    state = policy.predict([0, 0], action_masks=[1, 1, 1])[1]
    for action, message in [(2, "outside the action space"), ([0, 0], "action must have")]:
        with pytest.raises(ValueError, match=message):
            policy.set_action(state, action)
        with pytest.raises(torch.jit.Error, match=message):
            script.set_action(torch.from_numpy(state[0]), torch.tensor(action))


def test_eval_record_and_act_match_predict(dqn, masked_run):
    def make_longer_env():
        return TimeLimit(make_masked_env().unwrapped, 2 * TIME_LIMIT)

    evaluate(masked_run, make_longer_env, episodes=12, record="played.csv")
    rows, policy = read_log_rows(dqn.directory / "played.csv"), masked_run.policy
    assert max(int(row["step"]) for row in rows) > TIME_LIMIT

    def assert_act_matches_predict(table):
        with open("table.csv", "w") as file:
            writer = csv.DictWriter(file, list(table[0]))
            writer.writeheader()
            writer.writerows(table[::-1])
        completed = dqn("act", masked_run.path, "table.csv")
        assert ("own actions" in completed.stderr) == ("action" not in table[0])
        scores, state = list(csv.reader(io.StringIO(completed.stdout)))[:0:-1], None
        for row, score in zip(table, scores, strict=True):
            observation = [float(row[f"obs_{i}"]) for i in range(2)]
            mask = [int(row[f"action_mask_{i}"]) for i in range(3)]
            state = None if row["step"] == "0" else state
            expected = policy.q_values(observation, state)
            assert list(map(float, score[1:4])) == pytest.approx(expected, abs=1e-5)
            action, state = policy.predict(observation, state, action_masks=mask)
            assert int(score[0]) == action
            if row.get("action"):
                state = policy.set_action(state, int(row["action"]))
        return [score[0] for score in scores]

    without_actions = [{key: row[key] for key in row if key != "action"} for row in rows]
    assert assert_act_matches_predict(without_actions) == [row["action"] for row in rows]
    other_actions = ["-1", "", "1", "0", "1"]
    assert_act_matches_predict(
        [row | {"action": other_actions[i % 5]} for i, row in enumerate(rows)]
    )


def test_resume_is_exact_and_init_from_keeps_history(dqn):
    arguments = ["--env", "cartpole", "--envs", 3, "--history", 2, "--recurrent", "gru"]
    arguments += [*SHORT_RUN_ARGS[2:], "--horizon-steps", 600, "--train-every", 12]
    uninterrupted, resumed = (dqn.train(*arguments, "--steps", steps) for steps in (600, 300))
    dqn.resume_from_latest(resumed, "--steps", 600)
    assert read_episodes(resumed) == read_episodes(uninterrupted)
    assert read_summary(resumed)["eval_return"] == read_summary(uninterrupted)["eval_return"]
    assert load(dqn.train(*arguments, "--steps", 300, "--init-from", resumed)).predict([0] * 4)[1]
    dqn.assert_rejected(
        "train", "--env", "cartpole", "--init-from", resumed, expected_text="with history 2"
    )


def test_report_plays_back_current_observation(dqn):
    run = dqn.train("--env", "grid", "--history", 1, *SHORT_RUN_ARGS)
    episode = read_embedded_json(run / "report.html", "snapshots")["portrait"]["played"]["episode"]
    # The scene is drawn from the last entries of the newest frame.
    newest_frames = np.reshape(episode["observations"], (-1, 2, 4))[:, -1]
    assert newest_frames[:, 0].tolist() == [-1, *episode["actions"]]
    assert newest_frames[0, 2:].tolist() == [0, 0]


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        ("--env cartpole --frame-stack 2", "frame_stack must be 1"),
        ("--data log.csv", "with data"),
        ("--env cartpole --data log.csv", "with data"),
        ("trading", "env trading"),
        ("tabular", "agent tabular"),
        ("--env gym:CartPole-v1 --env-wrappers FrameStackObservation(3)", "3 frames itself"),
    ],
)
def test_unsupported_combination_is_rejected(dqn, arguments, expected_text):
    arguments = [*arguments.split(), "--history", 2]
    dqn.assert_rejected("train", *arguments, expected_text=["history", expected_text])


def test_c_export_and_evaluation_on_log_are_rejected(dqn, masked_run):
    dqn.assert_rejected("export", masked_run.path, "--out", "policy.h", expected_text="history")
    dqn.assert_rejected("eval", masked_run.path, "--data", "log.csv", expected_text="history")
