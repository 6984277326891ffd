// Tests the accelerator code path with a fake on the CPU, and with a real GPU if one is present.

#include <ATen/record_function.h>

#include <sstream>

#include "agent/cuda_module.h"
#include "agent/device_updater.h"
#include "algorithms/registry.h"
#include "core/statistics.h"
#include "env/choices.h"
#include "env/frame_stack.h"
#include "env/registry.h"
#include "net/example_observations.h"
#include "run/presets.h"
#include "support/spaces.h"
#include "support/tensors.h"
#include "support/test_doubles.h"
#include "support/torso.h"
#include "support/variants.h"
#include "train/trainer.h"

namespace dqn::test {
namespace {

// The operators that `task` calls, with the scalars and shapes that a captured graph would fix.
std::vector<std::string> record_operator_calls(const std::function<void()>& task) {
  static std::vector<std::string> calls;
  static bool is_in_adam = false;
  const auto on_enter = [](const at::RecordFunction& call) -> std::unique_ptr<at::ObserverContext> {
    // The CPU's Adam kernel reads lr and step on the host; CUDA's reads them on the device.
    if (is_in_adam) return nullptr;
    is_in_adam = call.name() == std::string_view("aten::_fused_adam_");
    std::ostringstream text;
    text.precision(17);
    text << call.name();
    for (const c10::IValue& input : call.inputs()) {
      if (input.isScalar()) text << ' ' << input.toScalar().toDouble();
      if (!input.isTensor() || !input.toTensor().defined()) continue;
      const Tensor& tensor = input.toTensor();
      text << ' ' << tensor.sizes();
      if (tensor.unsafeGetTensorImpl()->is_wrapped_number() && tensor.scalar_type() == at::kDouble)
        text << *data<double>(tensor);
    }
    calls.push_back(text.str());
    return nullptr;
  };
  const auto on_exit = [](const at::RecordFunction& call, at::ObserverContext*) {
    if (call.name() == std::string_view("aten::_fused_adam_")) is_in_adam = false;
  };
  const at::CallbackHandle callback_handle =
      at::addThreadLocalCallback(at::RecordFunctionCallback(on_enter, on_exit).needsInputs(true));
  task();
  at::removeCallback(callback_handle);
  return std::exchange(calls, {});
}

int64_t count_host_syncs(const std::vector<std::string>& calls) {
  return std::ranges::count_if(calls, [](const std::string& call) {
    return call.starts_with("aten::_local_scalar_dense") || call.starts_with("aten::nonzero") ||
           call.starts_with("aten::equal");
  });
}

class FakeAccelerator final : public Accelerator {
 public:
  explicit FakeAccelerator(double free_bytes) : free_bytes_(free_bytes) {}

  [[nodiscard]] at::Device device() const override { return at::kCPU; }
  [[nodiscard]] double get_free_bytes() const override { return free_bytes_; }
  Tensor allocate_staging_buffer(int64_t byte_count) override {
    return make_host_tensor({byte_count}, at::kByte);
  }
  void upload(const Tensor& destination, const Tensor& pinned_buffer) override {
    destination.copy_(pinned_buffer);
    uploaded_bytes += pinned_buffer.numel();
  }
  std::function<void()> capture_graph(std::function<void()> task) override {
    traces.clear();
    ++capture_count;
    // The first call may allocate buffers, so the second is the reference trace.
    return [this, task = std::move(task), graph_traces = decltype(traces)()]() mutable {
      graph_traces.push_back(traces.emplace_back(record_operator_calls(task)));
      if (graph_traces.size() > 2 && graph_traces.back() != graph_traces[1]) ++stale_replay_count;
    };
  }

  std::vector<std::vector<std::string>> traces;
  int64_t uploaded_bytes = 0;
  int capture_count = 0;
  int stale_replay_count = 0;  // Calls whose trace differs from the captured one.

 private:
  double free_bytes_;
};

// Trains on fixed random transitions, independent of the backend. Returns the weight change.
Tensor compute_weight_delta(Accelerator* accelerator, const std::string& overrides,
                            bool should_resume = false) {
  Options options = override_options(
      override_options(preset("grid"), "hidden=12 envs=2 capacity=24 batch_size=6"), overrides);
  const BatchMaker env_factory =
      options.env == "workshop" ? make_mixed_spaces_factory(kLargeChoiceSpace)
      : options.env == "line"   ? make_line_goal_factory()
                                : find_environment(resolve_config(options).env);
  EnvRunner env_runner(stack_frames(env_factory, options.frame_stack)(options.envs), 0);
  const Backend backend{.device = accelerator != nullptr ? accelerator->device() : at::kCPU,
                        .accelerator = accelerator != nullptr && accelerator->device().is_cuda()
                                           ? accelerator
                                           : nullptr};
  Spec spec = env_runner.spec();
  spec.zero_padded = options.frame_stack == 3;
  options = attach_test_torso(options, spec);
  const Config config = resolve_config(options);
  auto agent = make_agent({backend, config, spec, Communicator::single_process(), {}, accelerator});
  const auto flatten_weights = [&] {
    Tensor all_weights = make_float_tensor({});
    for (const auto& [name, tensor] : agent->policy().get_named_tensors()) {
      const Tensor flat = tensor.detach().cpu().flatten();
      all_weights = all_weights.resize_({all_weights.numel() + flat.numel()});
      all_weights.narrow(0, all_weights.numel() - flat.numel(), flat.numel()).copy_(flat);
    }
    return all_weights;
  };
  const Tensor initial_weights = flatten_weights();
  agent->start_episodes(env_runner.observations());
  Random rng(1, "steps");
  for (int64_t step = 0; step < 110; ++step) {
    const int64_t branch_count = spec.branch_count();
    std::vector<int64_t> actions(options.envs * branch_count);
    for (int64_t env = 0; env < options.envs; ++env) {
      sample_random_action(spec, env_runner.observations().mask(env), rng,
                           std::span(actions).subspan(env * branch_count, branch_count));
    }
    const Tensor states =
        make_normal_tensor({options.envs, resolve_network(options).state_size}, rng);
    agent->observe(actions, states, env_runner.step(actions), {step, step + 1});
    agent->relabel_goals(env_runner);
    if (step < 97) continue;
    if (should_resume && step == 104) {
      StateSnapshot snapshot(*agent);
      agent = make_agent({backend, config, spec, Communicator::single_process(), {}, accelerator});
      snapshot.restore(*agent);
    }
    agent->update(1e-3 * static_cast<double>(111 - step), 0.5);
    REQUIRE(agent->collect_results().loss > 0);
  }
  return flatten_weights().sub(initial_weights);
}

std::vector<std::string> list_device_configurations() {
  std::vector<std::string> configurations = make_variants(4, 2);
  for (std::string& overrides : configurations) overrides += " optimizer_epsilon=1e-4";
  for (const char* overrides :
       {"optimizer=sgd", "optimizer=centered_rmsprop optimizer_epsilon=1e-4",
        "optimizer=rmsprop optimizer_epsilon=1e-3 clip_norm=0.1",
        "optimizer=sgd env=workshop normalize=true munchausen=true frame_stack=2",
        "optimizer=sgd env=workshop normalize=true head=categorical",
        "optimizer=sgd env=line lr=1e-4",
        "optimizer=sgd agent=pqn capacity=auto n_step=auto train_every=64",
        "optimizer=sgd head=quantile atoms=5 risk=0.5"}) {
    configurations.emplace_back(overrides);
  }
  configurations.emplace_back(
      "optimizer=sgd env=tmaze recurrent=gru memory_size=4 sequence_length=3 replay=prioritized");
  return configurations;
}

// Observations large enough to be mirrored on the device.
const std::vector<std::string> kLargeFrameConfigurations{
    "optimizer=sgd env=synthetic synthetic_side=20 frame_stack=3 n_step=2",
    "optimizer=sgd env=synthetic synthetic_inputs=300",
    "optimizer=sgd env=synthetic synthetic_side=24 frame_stack=2 recurrent=lstm memory_size=4 "
    "sequence_length=3"};

// The Q-values are near 1000, where the spacing of bf16 is 4.
void check_device_inference(Accelerator& accelerator, bool bf16, double tolerance) {
  const Spec spec = make_mixed_spaces_factory(kLargeChoiceSpace)(1)->spec();
  for (const char* overrides : {"dueling=true", "recurrent=lstm memory_size=4"}) {
    CAPTURE(overrides);
    const auto host_network =
        make_network({}, resolve_network(override_options({}, overrides)), spec);
    Random rng(1, "acting");
    host_network->initialize(rng);
    for (const auto& [name, tensor] : host_network->get_named_tensors()) {
      if (name == "value.1.linear.bias" || name == "torso.1.linear.bias")
        tensor.detach().add_(1002);
    }
    const auto network =
        make_network({.bf16 = bf16, .device = accelerator.device(), .accelerator = &accelerator},
                     resolve_network(override_options({}, overrides)), spec);
    network->copy_from(*host_network);
    for (const int64_t row_count : {1, 7, 8, 3, 5, 6, 4, 8, 7, 5}) {
      const Tensor observations = make_example_observations(spec, row_count);
      RecurrentState device_state;
      if (host_network->state_size() > 0)
        device_state.state = make_normal_tensor({row_count, host_network->state_size()}, rng);
      RecurrentState host_state = device_state;
      CHECK(compute_relative_error(
                network->compute_q_values(observations, nullptr, &device_state),
                host_network->compute_q_values(observations, nullptr, &host_state)) < tolerance);
      if (device_state.state.defined())
        CHECK(compute_relative_error(device_state.state, host_state.state) < 300 * tolerance);
    }
  }
}

std::vector<double> evaluate_trainer(Trainer& trainer, const Evaluator::Request& request) {
  return trainer.online_loop()
      ->evaluation_runner()
      .run_final_episodes(trainer.get_best_policy(), request)
      .list_returns();
}

}  // namespace

TEST_CASE("a device update has no host synchronization, and calls the same operators each time") {
  CHECK(count_host_syncs(record_operator_calls([] { make_float_tensor({1}).item(); })) == 1);
  CHECK(record_operator_calls([] { make_float_tensor({1}).mul(2.5); }) !=
        record_operator_calls([] { make_float_tensor({1}).mul(3.5); }));
  for (const std::string& overrides : list_device_configurations()) {
    CAPTURE(overrides);
    FakeAccelerator device(1e12);
    const Tensor weight_delta = compute_weight_delta(&device, overrides);
    CHECK(compute_relative_error(weight_delta, compute_weight_delta(nullptr, overrides)) < 1e-3);
    CHECK(device.traces[1].size() > 20);
    CHECK(count_host_syncs(device.traces[1]) == 0);
    CHECK(device.traces[1] == device.traces[2]);
  }
}

TEST_CASE("a user torso trains on a device as on the host, without graph capture") {
  FakeAccelerator device(1e12);
  const std::string overrides = "torso=test.pt optimizer=sgd dueling=true";
  CHECK(compute_relative_error(compute_weight_delta(&device, overrides),
                               compute_weight_delta(nullptr, overrides)) < 1e-3);
  CHECK(device.capture_count == 0);
}

// Four fixed transitions, in which only action 1 has a nonzero reward.
struct FixedExperienceSource final : ExperienceSource {
  [[nodiscard]] const Transitions& batch() const override { return transitions; }
  void sample(double /*progress*/) override {}

  Transitions transitions{.observation = make_float_tensor({-1, -1, 1, 1}, {4, 1}),
                          .action = make_int_tensor({0, 1, 0, 1}),
                          .reward = make_float_tensor({0, 2, 0, 3})};
};

// Treats each reward as the full return.
struct MonteCarloEstimator final : TargetEstimator {
  Tensor compute_targets(const Transitions& batch,
                         const ScaledHyperparameters& /*thresholds*/) override {
    return batch.reward.unsqueeze(1);
  }
  [[nodiscard]] int forward_pass_count() const override { return 0; }
};

TEST_CASE("the learner needs no replay buffer and no target network, on the host or on a device") {
  for (const bool on_device : {false, true}) {
    ThreadPool thread_pool;
    Learner learner({.fused = !on_device, .thread_pool = &thread_pool},
                    resolve_config(override_options(preset("grid"), "hidden=16")).learner,
                    {.shape = {1}, .actions = 2}, Communicator::single_process(),
                    [](auto&...) { return std::make_unique<MonteCarloEstimator>(); });
    FixedExperienceSource source;
    FakeAccelerator device(0);
    std::unique_ptr<Updater> updater = std::make_unique<HostUpdater>(source, learner);
    if (on_device)
      updater = std::make_unique<DeviceUpdater>(device, source, learner, /*is_capturable=*/false);
    for (int update_index = 0; update_index < 600; ++update_index) updater->run_update(0.01);
    CHECK(compute_relative_error(
              learner.online().compute_q_values(make_float_tensor({-1, 1}, {2, 1}), nullptr),
              make_float_tensor({0, 2, 0, 3}, {2, 2})) < 0.01);
  }
}

TEST_CASE("the update graph is recaptured when value normalization changes a hyperparameter") {
  for (const std::string head : {"head=scalar", "head=categorical", "head=quantile"}) {
    const std::string overrides = head + kScaleInvariantOverrides +
                                  " munchausen=true munchausen_temperature=0.1 optimizer=sgd";
    CAPTURE(overrides);
    FakeAccelerator device(1e12);
    CHECK(compute_relative_error(compute_weight_delta(&device, overrides),
                                 compute_weight_delta(nullptr, overrides)) < 1e-3);
    CHECK(device.capture_count > 1);
    CHECK(device.stale_replay_count == 0);
  }
}

TEST_CASE("mirrored frames give the same batches as uploaded frames") {
  for (const std::string& overrides : kLargeFrameConfigurations) {
    CAPTURE(overrides);
    FakeAccelerator mirroring_device(1e12);
    FakeAccelerator full_device(0);
    const Tensor expected = compute_weight_delta(&full_device, overrides);
    CHECK(compute_weight_delta(&mirroring_device, overrides).equal(expected));
    CHECK(count_host_syncs(mirroring_device.traces[1]) == 0);
    CHECK(mirroring_device.uploaded_bytes != full_device.uploaded_bytes);
    CHECK(
        compute_weight_delta(&mirroring_device, overrides, /*should_resume=*/true).equal(expected));
  }
}

TEST_CASE("updates that overlap with environment steps solve the grid") {
  const Options options =
      override_options(preset("grid"), "kernels=stock episodes=150 envs=2 train_every=2");
  Trainer trainer(resolve_config(options), find_environment(resolve_config(options).env), 1,
                  Communicator::single_process(), std::make_shared<FakeAccelerator>(0));
  trainer.run();
  CHECK(evaluate_trainer(trainer, {.episode_count = 1}).front() == doctest::Approx(0.95));
}

TEST_CASE("device inference is one upload and one captured pass, and matches the host's Q-values") {
  FakeAccelerator device(0);
  check_device_inference(device, /*bf16=*/false, 1e-6);
  CHECK(device.stale_replay_count == 0);
  CHECK(count_host_syncs(device.traces.back()) == 0);
  CHECK(device.capture_count == 2 * 3);  // Two networks, each with 1, 4 and 8 rows.
}

TEST_SUITE("gpu" * doctest::skip(!has_cuda())) {
  TEST_CASE("captured updates on the GPU give the same weight change as the CPU") {
    std::vector<std::string> configurations = list_device_configurations();
    configurations.insert(configurations.end(), kLargeFrameConfigurations.begin(),
                          kLargeFrameConfigurations.end());
    configurations.emplace_back("optimizer=sgd torso=test.pt");
    configurations.emplace_back("optimizer=sgd env=synthetic synthetic_side=40 torso=impala");
    configurations.emplace_back(
        "optimizer=sgd env=synthetic synthetic_side=84 frame_stack=4 capacity=60 batch_size=32");
    for (const std::string& overrides : configurations) {
      CAPTURE(overrides);
      const auto gpu = make_cuda(0);
      const Tensor weight_delta =
          compute_weight_delta(gpu.get(), overrides, /*should_resume=*/true);
      if (overrides.find("noisy") != std::string::npos) continue;  // The GPU has its own RNG.
      CHECK(compute_relative_error(weight_delta, compute_weight_delta(nullptr, overrides)) < 2e-3);
    }
  }

  TEST_CASE("captured inference on the GPU matches the host's Q-values, also under bf16") {
    check_device_inference(*make_cuda(0), /*bf16=*/false, 1e-5);
    check_device_inference(*make_cuda(0), /*bf16=*/true, 1e-4);
  }

  TEST_CASE("training on the GPU solves catch") {
    const Options options = override_options(preset("catch"), "device=cuda");
    Trainer trainer(resolve_config(options), find_environment(resolve_config(options).env), 1);
    trainer.run();
    CHECK(compute_mean(evaluate_trainer(trainer, {.episode_count = 100})) >= 0.95);
  }
}

}  // namespace dqn::test
