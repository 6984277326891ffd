// The single definition of each option: DQN_OPTION(type, name, default, rule, help). A row defines
// the Options member, TOML key, flag, validation, `--help`, config.toml and docs/options.md. A
// trailing underscore avoids a C++ keyword and is hidden from users. The defaults are the `default`
// preset; a default under which a stored run cannot load needs an entry in migration.cpp.
//
// DQN_REQUIRES(names, condition, requirement): `names` have an effect only if `condition` holds for
// `options`. Otherwise a user-given value is rejected with an error that cites `requirement`.

DQN_SECTION("Task")
DQN_OPTION(
    String, env, "grid", accept_any(),
    "grid, cartpole, acrobot, mountaincar, catch, tmaze, trading, data, synthetic, gym:ID, or the "
    "path of a plug-in")
DQN_OPTION(String, env_kwargs, "", accept_any(),
           "Keyword arguments of gymnasium.make, or a plug-in's settings")
DQN_OPTION(String, env_wrappers, "", accept_any(),
           "Gymnasium wrappers, innermost first, with their arguments")
DQN_OPTION(
    String, env_module, "", accept_any(),
    "The Python file or package of a task of your own, which train records; its directory is "
    "searched for imports")
DQN_OPTION(String, python, "", accept_any(),
           "The interpreter for Gymnasium; by default python3 on the PATH")
DQN_OPTION(Real, env_timeout, 60, accept_above(0, 1e9),
           "Seconds that a Gymnasium environment or a plug-in may take to start or to step")
DQN_OPTION(Integer, envs, 1, accept_range(1, 4096),
           "Copies of the environment, stepped as one batch")
DQN_OPTION(Integer, frame_stack, 1, accept_range(1, 255),
           "Observations that the network sees at once")
DQN_OPTION(Integer, history, 0, accept_range(0, 254),
           "Previous observations and actions that the policy also sees, with the step index")
DQN_OPTION(String, ignore_parts, "", accept_any(),
           "Parts of a Dict or Tuple observation to leave out, such as mission,arm.log")
DQN_OPTION(Boolean, flatten_parts, false, accept_any(),
           "Take the images in a Dict or Tuple observation as plain floats, without convolutions")
DQN_OPTION(String, input_names, "", accept_any(),
           "Names of the observation's entries, in order, such as stock,demand")
DQN_OPTION(
    String, baseline, "", accept_any(),
    "A policy to start from and to compare with: MODULE:FUNCTION in Python, an earlier run or "
    "policy.pt, or none. The default is env, the environment's own baseline_action, if it has one")
DQN_OPTION(String, metrics, "", accept_any(),
           "Numeric keys of a Gymnasium task's info to report for the final episodes")
DQN_OPTION(Integer, grid_size, 4, accept_range(2, 1000), "Cells along a side of the grid")
DQN_OPTION(Boolean, grid_continuous, false, accept_any(),
           "Real-valued positions and noisy moves on the grid")
DQN_OPTION(Integer, synthetic_inputs, 8, accept_range(1, 65536),
           "Observation size of the synthetic timing task")
DQN_OPTION(Integer, synthetic_side, 0, accept_range(0, 1024),
           "Above 0, that task shows a square picture of bytes instead")
DQN_OPTION(Integer, synthetic_actions, 4, accept_range(1, 65536),
           "Actions of the synthetic timing task")
DQN_REQUIRES("env_kwargs", is_external_env(options.env), "a Gymnasium task or a plug-in")
DQN_REQUIRES("env_wrappers env_module python ignore_parts flatten_parts lives_terminate metrics",
             is_external_env(options.env) && !is_plugin(options.env), "a Gymnasium task")
DQN_REQUIRES("input_names", !has_own_score(options), "a task whose inputs are not named columns")
DQN_REQUIRES("baseline", options.env != "trading", "a task other than trading")
DQN_REQUIRES("grid_size grid_continuous", options.env == "grid", "env grid")
DQN_REQUIRES("synthetic_inputs synthetic_side synthetic_actions", options.env == "synthetic",
             "env synthetic")
DQN_REQUIRES("synthetic_inputs", options.synthetic_side == 0, "synthetic_side 0")

// Each built-in task with data of its own registers its options here.
#include "tasks/offline/options.inc"
#include "tasks/trading/options.inc"

DQN_SECTION("Held-out data")
DQN_OPTION(Real, validation_share, 0.2, accept_range(1e-6, 0.9),
           "Fraction of the bars, or of a log's episodes, on which the policy is chosen")
DQN_OPTION(Real, test_share, 0.2, accept_range(1e-6, 0.9),
           "The fraction at the end that is held out for the test")
DQN_REQUIRES("validation_share test_share", has_own_score(options), "env trading or data")

DQN_SECTION("Run")
DQN_OPTION(
    Optional<Integer>, steps, 200'000, accept_range(1, 1e12),
    "Length of the run in steps, over all environments, or offline in updates; excludes episodes")
DQN_OPTION(Optional<Integer>, episodes, {}, accept_range(1, 1e12),
           "Length of the run in episodes; excludes steps")
DQN_OPTION(Optional<Integer>, horizon_steps, {}, accept_range(1, 1e12),
           "Steps that the schedules take as the whole run; by default its length")
DQN_OPTION(Optional<Integer>, horizon_episodes, {}, accept_range(1, 1e12),
           "The same in episodes; excludes horizon_steps")
DQN_OPTION(Integer, seed, 0, accept_range(0, 1e15), "Seed of every random stream")
DQN_OPTION(Integer, seeds, 1, accept_range(1, 10000),
           "Runs side by side, with seeds from seed upward")
DQN_OPTION(String, out, "", accept_any(),
           "The run directory, new or empty; by default a new one under runs/")
DQN_OPTION(String, init_from, "", accept_any(),
           "A run directory or policy.pt whose weights the run starts from")
DQN_OPTION(Boolean, checkpoint, true, accept_any(),
           "Write checkpoints: periodically, at the end and on a signal")
DQN_OPTION(Integer, checkpoint_every, 0, accept_range(0, 1e12),
           "Steps between checkpoints; 0 waits a minute, or longer to keep them to 1% of the time")
DQN_OPTION(Boolean, report, true, accept_any(), "Take snapshots in training, and write report.html")
DQN_OPTION(Boolean, tensorboard, true, accept_any(), "Write an event file for TensorBoard")
DQN_OPTION(Integer, threads, 0, accept_range(0, 1024),
           "Most threads to use; 0 chooses from the work and the CPUs")
DQN_OPTION(Integer, ranks, 1, accept_range(1, 65536),
           "MPI ranks that share the run; the launcher sets it")
DQN_OPTION(String, device, "cpu", accept_choices("cpu cuda"), "Where the network is trained")
DQN_OPTION(String, kernels, "fused", accept_choices("fused stock"),
           "Our fused CPU operators, or LibTorch's own")
DQN_OPTION(String, precision, "fp32", accept_choices("fp32 bf16 auto"),
           "Type of the factors in matrix products; weights and sums stay fp32. auto is bf16 where "
           "the machine has it")
DQN_REQUIRES("checkpoint_every", options.checkpoint, "checkpoint true")

DQN_SECTION("Network")
DQN_OPTION(String, agent, "dqn", accept_choices("dqn pqn tabular"),
           "DQN; PQN, which has no replay buffer and no target network; or tabular Q-learning on "
           "the grid")
DQN_OPTION(Integer, table_bins, 0, accept_range(0, 4096),
           "Table rows along a side of the grid; 0 gives one per cell")
DQN_OPTION(String, torso, "auto",
           allow_file(".pt", accept_choices(
                                 "auto dense small medium board light nature impala unstrided")),
           "Feature extractor before the hidden layers: convolutions, or your own TorchScript "
           "module; auto goes by the observation's shape")
DQN_OPTION(String, channels, "auto", accept_choices("auto first last"),
           "Where an image has its channels")
DQN_OPTION(String, recurrent, "none", accept_choices("none gru lstm"),
           "Recurrent cell before the last hidden layer, for partially observable tasks")
DQN_OPTION(Integer, memory_size, 64, accept_range(1, 16384), "Hidden size of the recurrent cell")
DQN_OPTION(LayerWidths, hidden, LayerWidths({64, 64}), accept_range(1, 65536),
           "Widths of the hidden layers, at most 64 of them")
DQN_OPTION(Boolean, normalize, true, accept_any(),
           "Standardise observations by their running mean and deviation, inside the network; not "
           "images of bytes")
DQN_OPTION(Boolean, normalize_returns, true, accept_any(),
           "Learn values relative to the mean and deviation of the task's rewards; Q-values are "
           "still given in the rewards' units")
DQN_OPTION(Real, bias_init, 1, accept_range(0, 100),
           "Standard deviation of the hidden layers' initial biases")
DQN_OPTION(Boolean, layer_norm, true, accept_any(), "LayerNorm before each hidden ReLU")
DQN_OPTION(Boolean, conv_layer_norm, false, accept_any(),
           "LayerNorm over the channels of each pixel, before each convolution's ReLU")
DQN_OPTION(Boolean, dueling, false, accept_any(),
           "Dueling DQN: value and advantage streams, each with its own last hidden layer")
DQN_OPTION(Boolean, noisy, false, accept_any(),
           "Noisy nets: factorised weight noise in the last two layers")
DQN_OPTION(Real, noisy_sigma, 0.5, accept_above(0, 100),
           "Initial noise scale, before division by the root of a layer's inputs")
DQN_OPTION(String, head, "auto",
           accept_choices("scalar categorical quantile implicit gaussian auto"),
           "One Q-value per action, C51, QR-DQN, IQN or HL-Gauss; auto trains scalar and gaussian "
           "learners, and exports the best")
DQN_OPTION(Optional<Integer>, atoms, {}, allow_auto(accept_range(2, 1024)),
           "Atoms or quantiles per action; auto is 51, or 16 in each pass of IQN")
DQN_OPTION(Real, risk, 1, allow_in_eval(accept_range(0.001, 1)),
           "Act on the mean of this worst share of the returns (CVaR); below 1 it needs head "
           "categorical, quantile or implicit")
DQN_OPTION(Optional<Real>, v_min, {}, allow_auto(accept_range(-1e30, 1e30)),
           "Lowest atom of the categorical head; auto follows the returns that occur")
DQN_OPTION(Optional<Real>, v_max, {}, allow_auto(accept_range(-1e30, 1e30)), "Its highest atom")
DQN_REQUIRES("table_bins", options.agent == "tabular", "agent tabular")
DQN_REQUIRES(
    "kernels precision channels hidden normalize normalize_returns bias_init conv_layer_norm "
    "batch_size train_every gradient_steps loss huber_delta optimizer optimizer_epsilon clip_norm "
    "weight_average",
    options.agent != "tabular", "agent dqn or pqn")
DQN_REQUIRES("bias_init layer_norm", !options.hidden.empty(), "a hidden layer")
DQN_REQUIRES("normalize", !options.normalize || !has_user_torso(options), "a built-in torso")
DQN_REQUIRES("normalize_returns",
             options.normalize_returns || !has_auto_support(options) || options.munchausen ||
                 !options.data.empty(),
             "a fixed v_min and v_max under a head that has a support")
DQN_REQUIRES("memory_size sequence_length burn_in", options.recurrent != "none",
             "recurrent gru or lstm")
DQN_REQUIRES("noisy_sigma", options.noisy, "noisy true")
DQN_REQUIRES("atoms", !has_scalar_head(options), "a head other than scalar")
DQN_REQUIRES("v_min v_max", has_support(options), "head categorical or gaussian")

DQN_SECTION("Target")
DQN_OPTION(
    Optional<Real>, gamma, {}, allow_auto(accept_range(0, 1)),
    "Discount factor; auto trains a population of learners with several, and exports the best")
DQN_OPTION(
    Optional<Integer>, n_step, {}, allow_auto(accept_range(1, 1000)),
    "Steps of the n-step return; auto is 2, up to 10 as gamma nears 1, and half of that where "
    "rewards are noisy, where episodes are short, and with hindsight")
DQN_OPTION(Real, q_lambda, 0.65, accept_range(0, 1),
           "Lambda of PQN's returns, from one-step targets at 0 to whole rollouts at 1")
DQN_OPTION(Real, reward_clip, 0, accept_range(0, 1e30),
           "Largest size of a reward that is learned from; 0 for any. Scores are never clipped")
DQN_OPTION(Boolean, lives_terminate, false, accept_any(),
           "Targets end where an Atari game takes a life; episodes stay whole games")
DQN_OPTION(Optional<Boolean>, double_, {}, allow_auto(accept_any()),
           "Double DQN: the online network chooses the next action, and the target network values "
           "it; auto is "
           "true unless munchausen is")
DQN_OPTION(Boolean, munchausen, false, accept_any(),
           "Munchausen DQN: soft targets with a log-policy bonus")
DQN_OPTION(Real, munchausen_alpha, 0.9, accept_range(0, 1), "Scale of the Munchausen bonus")
DQN_OPTION(Optional<Real>, munchausen_temperature, {}, allow_auto(accept_range(1e-30, 1e30)),
           "Temperature of the Munchausen policy, in the rewards' units; auto is 0.03 of the unit "
           "that values are learned in")
DQN_OPTION(Optional<Real>, tau, 0.025, accept_above(0, 1),
           "Soft update (Polyak) coefficient of the target network, applied after each update; "
           "excludes target_every")
DQN_OPTION(Optional<Integer>, target_every, {}, accept_range(1, 1e12),
           "Steps between hard updates of the target network; excludes tau")
DQN_REQUIRES("q_lambda", is_pqn(options), "agent pqn")
DQN_REQUIRES("munchausen_alpha munchausen_temperature", options.munchausen, "munchausen true")
DQN_REQUIRES("tau target_every capacity", options.agent == "dqn", "agent dqn")

DQN_SECTION("Replay")
DQN_OPTION(Optional<Integer>, capacity, {}, allow_auto(accept_range(1, 1e10)),
           "Transitions in the replay buffer; auto learns from the latest 50,000, and from up to "
           "200,000 where rewards are a matter of luck")
DQN_OPTION(Optional<Integer>, batch_size, {}, allow_auto(accept_range(1, 65536)),
           "Minibatch size: transitions per update, or sequences for a recurrent network; auto is "
           "64 transitions or 8 sequences")
DQN_OPTION(Integer, sequence_length, 16, accept_range(1, 10000),
           "Steps of a sequence that a recurrent network learns from")
DQN_OPTION(Integer, burn_in, 4, accept_range(0, 10000),
           "Burn-in steps before those, which only refresh the stored hidden state")
DQN_OPTION(Integer, warmup, 0, accept_range(0, 1e12),
           "Steps of random actions before learning; it never starts before replay holds a batch")
DQN_OPTION(Integer, train_every, 4, accept_range(1, 1e9),
           "Steps between rounds of updates; for PQN, the size of a rollout")
DQN_OPTION(Integer, gradient_steps, 1, accept_range(1, 1e6), "Gradient steps per round of updates")
DQN_OPTION(String, replay, "uniform", accept_choices("uniform prioritized"),
           "Sampling from the replay buffer: uniform, or prioritized by TD error")
DQN_OPTION(Optional<Boolean>, hindsight, {}, allow_auto(accept_any()),
           "Hindsight experience replay (HER); auto is true for an environment with achieved_goal, "
           "desired_goal and compute_reward")
DQN_OPTION(Real, priority_alpha, 0.5, accept_range(0, 1), "Exponent of the priorities")
DQN_OPTION(
    Real, priority_beta, 0.4, accept_range(0, 1),
    "Initial exponent of the importance-sampling weights; it reaches 1 at the end of the run")
DQN_REQUIRES("priority_alpha priority_beta", options.replay == "prioritized", "replay prioritized")

DQN_SECTION("Optimizer")
DQN_OPTION(String, loss, "huber", accept_choices("huber squared"), "Loss of the scalar head")
DQN_OPTION(Optional<Real>, huber_delta, {}, allow_auto(accept_above(0, 1e30)),
           "TD error at which the Huber loss turns linear, in the rewards' units; auto lies beyond "
           "the range of the returns that occur")
DQN_OPTION(Optional<Real>, quantile_delta, {}, allow_auto(accept_above(0, 1e30)),
           "The same for the quantile Huber loss; auto is 0.01 of the unit that values are learned "
           "in")
DQN_OPTION(Optional<Real>, cql_alpha, {}, allow_auto(accept_range(0, 1e6)),
           "Weight of conservative Q-learning's penalty; auto falls through the run, and fitted Q "
           "evaluation chooses where to stop")
DQN_OPTION(String, optimizer, "adam", accept_choices("adam sgd rmsprop centered_rmsprop"),
           "Adam (0.9, 0.999), plain gradient descent, RMSProp (0.99), or the 2015 paper's (0.95)")
DQN_OPTION(Real, optimizer_epsilon, 1e-8, accept_range(1e-12, 1),
           "Added to the denominator of Adam and RMSProp; under the root, for centered_rmsprop")
DQN_OPTION(Real, lr, 3e-3, accept_above(0, 10), "Learning rate")
DQN_OPTION(String, lr_schedule, "linear", accept_choices("constant linear exponential"),
           "Learning rate schedule")
DQN_OPTION(Real, lr_end, 0.02, accept_range(0, 1), "Final learning rate, as a fraction of lr")
DQN_OPTION(Real, lr_decay, 1, accept_above(0, 100),
           "Fraction of training over which the learning rate decays (linear), or the time "
           "constant (exponential)")
DQN_OPTION(
    Optional<Real>, clip_norm, {}, allow_auto(accept_range(0, 1e9)),
    "Gradient clipping by norm; 0 turns clipping off, and auto leaves room for the rarest reward")
DQN_OPTION(Real, weight_average, 0.05, accept_range(0, 1),
           "Fraction of the steps so far over which the weights are averaged for evaluation and "
           "export; 0 takes the latest weights")
DQN_REQUIRES("loss", has_scalar_head(options), "head scalar")
DQN_REQUIRES("huber_delta",
             has_scalar_head(options) ? options.loss == "huber" : has_quantiles(options),
             "loss huber with head scalar, or head quantile or implicit")
DQN_REQUIRES("quantile_delta", has_quantiles(options), "head quantile or implicit")
DQN_REQUIRES("cql_alpha", !options.data.empty(), "data")
DQN_REQUIRES("optimizer_epsilon", options.optimizer != "sgd", "an optimizer other than sgd")
DQN_REQUIRES("lr_end lr_decay", options.lr_schedule != "constant",
             "lr_schedule linear or exponential")

DQN_SECTION("Exploration")
DQN_OPTION(Optional<Real>, epsilon_start, {}, allow_auto(accept_range(0, 1)),
           "Initial epsilon, the fraction of steps with a random action; auto is 1, 0.5 with a "
           "baseline, 0.1 after demonstrations, and epsilon_end with noisy layers")
DQN_OPTION(Optional<Real>, epsilon_end, {}, allow_auto(accept_range(0, 1)),
           "Final epsilon; auto starts a held random action with probability 0.01, more in short "
           "episodes and while rewards are sparse, and is 0 with noisy layers")
DQN_OPTION(String, epsilon_schedule, "linear", accept_choices("linear exponential"),
           "Schedule of epsilon-greedy exploration")
DQN_OPTION(
    Real, epsilon_decay, 0.25, accept_range(0, 100),
    "Fraction of training over which epsilon decays (linear), or the time constant (exponential)")
DQN_OPTION(Integer, epsilon_repeat, 20, accept_range(1, 1e6),
           "Most steps for which a random action is held; at least n steps has probability 1/n")
DQN_OPTION(Integer, explorers, 0, accept_range(0, 256),
           "Bootstrapped heads with randomised priors, which play every second episode for deep "
           "exploration")
DQN_OPTION(Real, prior_scale, 4, accept_above(0, 1e6),
           "Size of the explorers' priors, in multiples of the range of the returns seen")
DQN_REQUIRES("epsilon_schedule epsilon_decay", !options.noisy || options.epsilon_start,
             "noisy false, or an epsilon_start")
DQN_REQUIRES("epsilon_repeat",
             !options.noisy || options.epsilon_start || options.epsilon_end || options.warmup > 0,
             "noisy false, or random actions from epsilon or warmup")
DQN_REQUIRES("prior_scale", options.explorers > 0, "explorers above 0")

DQN_SECTION("Evaluation")
DQN_OPTION(Integer, eval_every, 10'000, accept_range(0, 1e12),
           "Steps between greedy evaluations, which choose the policy to keep; 0 keeps the last")
DQN_OPTION(
    Optional<Integer>, eval_episodes, {}, allow_auto(accept_range(0, 1e6)),
    "Episodes per periodic evaluation; 0 plays 32 to 2048, for about eval_every steps. auto is "
    "0 on a built-in task, and a quarter of those steps on yours")
DQN_OPTION(
    Optional<Integer>, eval_envs, {}, allow_auto(accept_range(0, 4096)),
    "Further copies of the environment that evaluation may open, of which it uses up to 32; 0 "
    "borrows training's. auto is 0 for your own environment while envs is 1")
DQN_OPTION(
    Optional<Integer>, eval_time_limit, {}, allow_auto(accept_range(1, 1e12)),
    "Steps at which a greedy episode is cut, if the environment states no time limit; auto is "
    "10,000, or 500 while no episode of training has ended")
DQN_OPTION(Optional<Integer>, final_episodes, {}, allow_auto(accept_range(0, 1e7)),
           "Episodes, on other seeds, that measure eval_return at the end; auto is as many as the "
           "budget of steps allows")
DQN_OPTION(Optional<Real>, target_return, {}, accept_range(-1e30, 1e30),
           "Stop once a periodic evaluation reaches this mean return")
DQN_REQUIRES("eval_episodes", options.eval_every > 0, "eval_every above 0")
DQN_REQUIRES("eval_episodes eval_envs eval_time_limit", !has_own_score(options),
             "a task that is scored by episodes")
DQN_REQUIRES("final_episodes", options.final_episodes == 0 || !has_own_score(options),
             "the value 0, or a task that is scored by episodes")
