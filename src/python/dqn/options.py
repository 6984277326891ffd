"""Every option, with its type and help. This file is the output of `dqn options --typed-dict`."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, Literal, TypedDict


class Options(TypedDict, total=False):
    env_kwargs: str | Mapping[str, Any]
    """Keyword arguments of gymnasium.make, or a plug-in's settings (text)"""
    env_wrappers: str | Sequence[str]
    """Gymnasium wrappers, innermost first, with their arguments (text)"""
    env_module: str | PathLike[str]
    """The Python file or package of a task of your own, which train records; its directory is searched for imports (text)"""
    python: str | PathLike[str]
    """The interpreter for Gymnasium; by default python3 on the PATH (text)"""
    env_timeout: float
    """Seconds that a Gymnasium environment or a plug-in may take to start or to step (a number above 0 and at most 1e+09; default 60)"""
    envs: int
    """Copies of the environment, stepped as one batch (a whole number from 1 to 4096; default 1)"""
    frame_stack: int
    """Observations that the network sees at once (a whole number from 1 to 255; default 1)"""
    history: int
    """Previous observations and actions that the policy also sees, with the step index (a whole number from 0 to 254; default 0)"""
    ignore_parts: str | Sequence[str]
    """Parts of a Dict or Tuple observation to leave out, such as mission,arm.log (text)"""
    flatten_parts: bool
    """Take the images in a Dict or Tuple observation as plain floats, without convolutions (true or false; default false)"""
    input_names: str | Sequence[str]
    """Names of the observation's entries, in order, such as stock,demand (text)"""
    baseline: str | PathLike[str]
    """A policy to start from and to compare with: MODULE:FUNCTION in Python, an earlier run or policy.pt, or none. The default is env, the environment's own baseline_action, if it has one (text)"""
    metrics: str | Sequence[str]
    """Numeric keys of a Gymnasium task's info to report for the final episodes (text)"""
    grid_size: int
    """Cells along a side of the grid (a whole number from 2 to 1000; default 4)"""
    grid_continuous: bool
    """Real-valued positions and noisy moves on the grid (true or false; default false)"""
    synthetic_inputs: int
    """Observation size of the synthetic timing task (a whole number from 1 to 65536; default 8)"""
    synthetic_side: int
    """Above 0, that task shows a square picture of bytes instead (a whole number from 0 to 1024; default 0)"""
    synthetic_actions: int
    """Actions of the synthetic timing task (a whole number from 1 to 65536; default 4)"""
    data: str | PathLike[str]
    """A table of logged decisions, or a directory of them: for offline RL, or with an env as demonstrations. It may be repeated (text)"""
    data_columns: str
    """Columns by name or number, such as episode=Customer,reward=5,ignore=next_*; the roles are episode, action, reward, terminated, truncated, step, time, propensity, observation, category, next_observation, mask and ignore (text)"""
    data_dates: Literal["auto", "day-first", "month-first", "year-first"]
    """The order of dates such as 01/02/24 (auto, day-first, month-first or year-first; default auto)"""
    data_decimal: Literal["auto", "point", "comma"]
    """The decimal mark (auto, point or comma; default auto)"""
    data_encoding: Literal["utf-8", "utf-16", "windows-1252", "latin-1"]
    """The file's encoding (utf-8, utf-16, windows-1252 or latin-1; default utf-8)"""
    prices: str | PathLike[str]
    """The price file of env trading; without one, the market is synthetic (text)"""
    price_columns: str
    """Columns by name or number, such as time=Datum,close=5; the roles are time, clock, open, high, low, close, adjusted, volume and ticker (text)"""
    price_dates: Literal["auto", "day-first", "month-first", "year-first"]
    """The order of dates such as 01/02/24 (auto, day-first, month-first or year-first; default auto)"""
    price_decimal: Literal["auto", "point", "comma"]
    """The decimal mark (auto, point or comma; default auto)"""
    price_encoding: Literal["utf-8", "utf-16", "windows-1252", "latin-1"]
    """The file's encoding (utf-8, utf-16, windows-1252 or latin-1; default utf-8)"""
    price_ticker: str
    """The rows to take from a file of several tickers (text)"""
    features: str
    """Columns of the price file that the agent also sees, such as RSI,MACD (text)"""
    fee: float
    """Commission, as a fraction of each trade's value (a number from 0 to 0.5; default 0.001)"""
    slippage: float
    """Fraction by which each fill is worse than the quoted price (a number from 0 to 0.5; default 0.0005)"""
    shorting: bool
    """Sell may open a short position (true or false; default false)"""
    window: int
    """Past returns that the agent sees (a whole number from 1 to 4096; default 16)"""
    trading_episode: int
    """Bars of an episode in training (a whole number from 1 to 1e+09; default 128)"""
    validation_from: str
    """The date on which the validation period begins, in place of validation_share (text)"""
    test_from: str
    """The same for the test period (text)"""
    periods_per_year: float
    """For the Sharpe ratio; by default, as many bars as the prices have in a year (a number above 0 and at most 1e+12)"""
    market: Literal["planted", "random-walk"]
    """The synthetic market (planted or random-walk; default planted)"""
    market_bars: int
    """Its length (a whole number from 1 to 1e+06; default 12000)"""
    validation_share: float
    """Fraction of the bars, or of a log's episodes, on which the policy is chosen (a number from 1e-06 to 0.9; default 0.2)"""
    test_share: float
    """The fraction at the end that is held out for the test (a number from 1e-06 to 0.9; default 0.2)"""
    steps: int
    """Length of the run in steps, over all environments, or offline in updates; excludes episodes (a whole number from 1 to 1e+12; default 200000)"""
    episodes: int
    """Length of the run in episodes; excludes steps (a whole number from 1 to 1e+12)"""
    horizon_steps: int
    """Steps that the schedules take as the whole run; by default its length (a whole number from 1 to 1e+12)"""
    horizon_episodes: int
    """The same in episodes; excludes horizon_steps (a whole number from 1 to 1e+12)"""
    seed: int
    """Seed of every random stream (a whole number from 0 to 1e+15; default 0)"""
    seeds: int
    """Runs side by side, with seeds from seed upward (a whole number from 1 to 10000; default 1)"""
    out: str | PathLike[str]
    """The run directory, new or empty; by default a new one under runs/ (text)"""
    init_from: str | PathLike[str]
    """A run directory or policy.pt whose weights the run starts from (text)"""
    checkpoint: bool
    """Write checkpoints: periodically, at the end and on a signal (true or false; default true)"""
    checkpoint_every: int
    """Steps between checkpoints; 0 waits a minute, or longer to keep them to 1% of the time (a whole number from 0 to 1e+12; default 0)"""
    report: bool
    """Take snapshots in training, and write report.html (true or false; default true)"""
    tensorboard: bool
    """Write an event file for TensorBoard (true or false; default true)"""
    threads: int
    """Most threads to use; 0 chooses from the work and the CPUs (a whole number from 0 to 1024; default 0)"""
    ranks: int
    """MPI ranks that share the run; the launcher sets it (a whole number from 1 to 65536; default 1)"""
    device: Literal["cpu", "cuda"]
    """Where the network is trained (cpu or cuda; default cpu)"""
    kernels: Literal["fused", "stock"]
    """Our fused CPU operators, or LibTorch's own (fused or stock; default fused)"""
    precision: Literal["fp32", "bf16", "auto"]
    """Type of the factors in matrix products; weights and sums stay fp32. auto is bf16 where the machine has it (fp32, bf16 or auto; default fp32)"""
    agent: Literal["dqn", "pqn", "tabular"]
    """DQN; PQN, which has no replay buffer and no target network; or tabular Q-learning on the grid (dqn, pqn or tabular; default dqn)"""
    table_bins: int
    """Table rows along a side of the grid; 0 gives one per cell (a whole number from 0 to 4096; default 0)"""
    torso: Any
    """Feature extractor before the hidden layers: convolutions, or your own TorchScript module; auto goes by the observation's shape (auto, dense, small, medium, board, light, nature, impala or unstrided, or FILE.pt; default auto)"""
    channels: Literal["auto", "first", "last"]
    """Where an image has its channels (auto, first or last; default auto)"""
    recurrent: Literal["none", "gru", "lstm"]
    """Recurrent cell before the last hidden layer, for partially observable tasks (none, gru or lstm; default none)"""
    memory_size: int
    """Hidden size of the recurrent cell (a whole number from 1 to 16384; default 64)"""
    hidden: Sequence[int]
    """Widths of the hidden layers, at most 64 of them (up to 64 whole numbers from 1 to 65536, with commas between; default 64,64)"""
    normalize: bool
    """Standardise observations by their running mean and deviation, inside the network; not images of bytes (true or false; default true)"""
    normalize_returns: bool
    """Learn values relative to the mean and deviation of the task's rewards; Q-values are still given in the rewards' units (true or false; default true)"""
    bias_init: float
    """Standard deviation of the hidden layers' initial biases (a number from 0 to 100; default 1)"""
    layer_norm: bool
    """LayerNorm before each hidden ReLU (true or false; default true)"""
    conv_layer_norm: bool
    """LayerNorm over the channels of each pixel, before each convolution's ReLU (true or false; default false)"""
    dueling: bool
    """Dueling DQN: value and advantage streams, each with its own last hidden layer (true or false; default false)"""
    noisy: bool
    """Noisy nets: factorised weight noise in the last two layers (true or false; default false)"""
    noisy_sigma: float
    """Initial noise scale, before division by the root of a layer's inputs (a number above 0 and at most 100; default 0.5)"""
    head: Literal["scalar", "categorical", "quantile", "implicit", "gaussian", "auto"]
    """One Q-value per action, C51, QR-DQN, IQN or HL-Gauss; auto trains scalar and gaussian learners, and exports the best (scalar, categorical, quantile, implicit, gaussian or auto; default auto)"""
    atoms: int | Literal["auto"]
    """Atoms or quantiles per action; auto is 51, or 16 in each pass of IQN (a whole number from 2 to 1024, or auto; default auto)"""
    risk: float
    """Act on the mean of this worst share of the returns (CVaR); below 1 it needs head categorical, quantile or implicit (a number from 0.001 to 1; default 1)"""
    v_min: float | Literal["auto"]
    """Lowest atom of the categorical head; auto follows the returns that occur (a number from -1e+30 to 1e+30, or auto; default auto)"""
    v_max: float | Literal["auto"]
    """Its highest atom (a number from -1e+30 to 1e+30, or auto; default auto)"""
    gamma: float | Literal["auto"]
    """Discount factor; auto trains a population of learners with several, and exports the best (a number from 0 to 1, or auto; default auto)"""
    n_step: int | Literal["auto"]
    """Steps of the n-step return; auto is 2, up to 10 as gamma nears 1, and half of that where rewards are noisy, where episodes are short, and with hindsight (a whole number from 1 to 1000, or auto; default auto)"""
    q_lambda: float
    """Lambda of PQN's returns, from one-step targets at 0 to whole rollouts at 1 (a number from 0 to 1; default 0.65)"""
    reward_clip: float
    """Largest size of a reward that is learned from; 0 for any. Scores are never clipped (a number from 0 to 1e+30; default 0)"""
    lives_terminate: bool
    """Targets end where an Atari game takes a life; episodes stay whole games (true or false; default false)"""
    double: bool | Literal["auto"]
    """Double DQN: the online network chooses the next action, and the target network values it; auto is true unless munchausen is (true or false, or auto; default auto)"""
    munchausen: bool
    """Munchausen DQN: soft targets with a log-policy bonus (true or false; default false)"""
    munchausen_alpha: float
    """Scale of the Munchausen bonus (a number from 0 to 1; default 0.9)"""
    munchausen_temperature: float | Literal["auto"]
    """Temperature of the Munchausen policy, in the rewards' units; auto is 0.03 of the unit that values are learned in (a number from 1e-30 to 1e+30, or auto; default auto)"""
    tau: float
    """Soft update (Polyak) coefficient of the target network, applied after each update; excludes target_every (a number above 0 and at most 1; default 0.025)"""
    target_every: int
    """Steps between hard updates of the target network; excludes tau (a whole number from 1 to 1e+12)"""
    capacity: int | Literal["auto"]
    """Transitions in the replay buffer; auto learns from the latest 50,000, and from up to 200,000 where rewards are a matter of luck (a whole number from 1 to 1e+10, or auto; default auto)"""
    batch_size: int | Literal["auto"]
    """Minibatch size: transitions per update, or sequences for a recurrent network; auto is 64 transitions or 8 sequences (a whole number from 1 to 65536, or auto; default auto)"""
    sequence_length: int
    """Steps of a sequence that a recurrent network learns from (a whole number from 1 to 10000; default 16)"""
    burn_in: int
    """Burn-in steps before those, which only refresh the stored hidden state (a whole number from 0 to 10000; default 4)"""
    warmup: int
    """Steps of random actions before learning; it never starts before replay holds a batch (a whole number from 0 to 1e+12; default 0)"""
    train_every: int
    """Steps between rounds of updates; for PQN, the size of a rollout (a whole number from 1 to 1e+09; default 4)"""
    gradient_steps: int
    """Gradient steps per round of updates (a whole number from 1 to 1e+06; default 1)"""
    replay: Literal["uniform", "prioritized"]
    """Sampling from the replay buffer: uniform, or prioritized by TD error (uniform or prioritized; default uniform)"""
    hindsight: bool | Literal["auto"]
    """Hindsight experience replay (HER); auto is true for an environment with achieved_goal, desired_goal and compute_reward (true or false, or auto; default auto)"""
    priority_alpha: float
    """Exponent of the priorities (a number from 0 to 1; default 0.5)"""
    priority_beta: float
    """Initial exponent of the importance-sampling weights; it reaches 1 at the end of the run (a number from 0 to 1; default 0.4)"""
    loss: Literal["huber", "squared"]
    """Loss of the scalar head (huber or squared; default huber)"""
    huber_delta: float | Literal["auto"]
    """TD error at which the Huber loss turns linear, in the rewards' units; auto lies beyond the range of the returns that occur (a number above 0 and at most 1e+30, or auto; default auto)"""
    quantile_delta: float | Literal["auto"]
    """The same for the quantile Huber loss; auto is 0.01 of the unit that values are learned in (a number above 0 and at most 1e+30, or auto; default auto)"""
    cql_alpha: float | Literal["auto"]
    """Weight of conservative Q-learning's penalty; auto falls through the run, and fitted Q evaluation chooses where to stop (a number from 0 to 1e+06, or auto; default auto)"""
    optimizer: Literal["adam", "sgd", "rmsprop", "centered_rmsprop"]
    """Adam (0.9, 0.999), plain gradient descent, RMSProp (0.99), or the 2015 paper's (0.95) (adam, sgd, rmsprop or centered_rmsprop; default adam)"""
    optimizer_epsilon: float
    """Added to the denominator of Adam and RMSProp; under the root, for centered_rmsprop (a number from 1e-12 to 1; default 1e-08)"""
    lr: float
    """Learning rate (a number above 0 and at most 10; default 0.003)"""
    lr_schedule: Literal["constant", "linear", "exponential"]
    """Learning rate schedule (constant, linear or exponential; default linear)"""
    lr_end: float
    """Final learning rate, as a fraction of lr (a number from 0 to 1; default 0.02)"""
    lr_decay: float
    """Fraction of training over which the learning rate decays (linear), or the time constant (exponential) (a number above 0 and at most 100; default 1)"""
    clip_norm: float | Literal["auto"]
    """Gradient clipping by norm; 0 turns clipping off, and auto leaves room for the rarest reward (a number from 0 to 1e+09, or auto; default auto)"""
    weight_average: float
    """Fraction of the steps so far over which the weights are averaged for evaluation and export; 0 takes the latest weights (a number from 0 to 1; default 0.05)"""
    epsilon_start: float | Literal["auto"]
    """Initial epsilon, the fraction of steps with a random action; auto is 1, 0.5 with a baseline, 0.1 after demonstrations, and epsilon_end with noisy layers (a number from 0 to 1, or auto; default auto)"""
    epsilon_end: float | Literal["auto"]
    """Final epsilon; auto starts a held random action with probability 0.01, more in short episodes and while rewards are sparse, and is 0 with noisy layers (a number from 0 to 1, or auto; default auto)"""
    epsilon_schedule: Literal["linear", "exponential"]
    """Schedule of epsilon-greedy exploration (linear or exponential; default linear)"""
    epsilon_decay: float
    """Fraction of training over which epsilon decays (linear), or the time constant (exponential) (a number from 0 to 100; default 0.25)"""
    epsilon_repeat: int
    """Most steps for which a random action is held; at least n steps has probability 1/n (a whole number from 1 to 1e+06; default 20)"""
    explorers: int
    """Bootstrapped heads with randomised priors, which play every second episode for deep exploration (a whole number from 0 to 256; default 0)"""
    prior_scale: float
    """Size of the explorers' priors, in multiples of the range of the returns seen (a number above 0 and at most 1e+06; default 4)"""
    eval_every: int
    """Steps between greedy evaluations, which choose the policy to keep; 0 keeps the last (a whole number from 0 to 1e+12; default 10000)"""
    eval_episodes: int | Literal["auto"]
    """Episodes per periodic evaluation; 0 plays 32 to 2048, for about eval_every steps. auto is 0 on a built-in task, and a quarter of those steps on yours (a whole number from 0 to 1e+06, or auto; default auto)"""
    eval_envs: int | Literal["auto"]
    """Further copies of the environment that evaluation may open, of which it uses up to 32; 0 borrows training's. auto is 0 for your own environment while envs is 1 (a whole number from 0 to 4096, or auto; default auto)"""
    eval_time_limit: int | Literal["auto"]
    """Steps at which a greedy episode is cut, if the environment states no time limit; auto is 10,000, or 500 while no episode of training has ended (a whole number from 1 to 1e+12, or auto; default auto)"""
    final_episodes: int | Literal["auto"]
    """Episodes, on other seeds, that measure eval_return at the end; auto is as many as the budget of steps allows (a whole number from 0 to 1e+07, or auto; default auto)"""
    target_return: float
    """Stop once a periodic evaluation reaches this mean return (a number from -1e+30 to 1e+30)"""
