#include "env/gymnasium/gym.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <mutex>
#include <utility>

#include "core/error.h"
#include "env/choices.h"
#include "env/gymnasium/gym_worker.h"

namespace dqn {
namespace {

class GymBatch final : public Batch {
 public:
  GymBatch(const GymWorkerConfig& config, int64_t size, int cpu_count)
      : size_(size), has_baseline_(config.env.baseline_kind == BaselineKind::function) {
    const int64_t worker_count = config.is_single_worker ? 1 : std::min<int64_t>(size, cpu_count);
    for (int64_t i = 0; i < worker_count; ++i) {
      const int64_t first_env = size * i / worker_count;
      const int64_t env_count = size * (i + 1) / worker_count - first_env;
      workers_.push_back(
          std::make_unique<GymWorker>(config, first_env, env_count, worker_count < cpu_count));
    }
    for (const auto& worker : workers_) spec_ = worker->await_start();
  }

  [[nodiscard]] const Spec& spec() const override { return spec_; }
  [[nodiscard]] int64_t size() const override { return size_; }

  void reset(uint64_t seed, Observations& out) override {
    // Many environments pass their seed to code that accepts only 31 bits.
    first_seed_ =
        static_cast<int64_t>(std::exchange(next_seed_, {}).value_or(seed % 2'000'000'000));
    for (const auto& worker : workers_) worker->begin_reset(first_seed_);
    for (const auto& worker : workers_) worker->await_reset(out);
  }

  bool begin_step(std::span<const int64_t> actions) override {
    for (const auto& worker : workers_) worker->begin_step(actions);
    return is_step_pending_ = true;
  }

  void step(std::span<const int64_t> actions, Step& out) override {
    if (!is_step_pending_) begin_step(actions);
    is_step_pending_ = false;
    for (const auto& worker : workers_) worker->await_step(out);
  }

  void compute_goal_rewards(int64_t env, std::span<const GoalQuery> queries,
                            std::span<GoalReward> out) override {
    for (const auto& worker : workers_) worker->compute_goal_rewards(env, queries, out);
  }

  bool select_baseline_actions(std::span<int64_t> actions) override {
    if (!has_baseline_) return false;
    for (const auto& worker : workers_) worker->select_baseline_actions(actions);
    return true;
  }

  [[nodiscard]] std::optional<uint64_t> get_episode_seed(int64_t env) const override {
    return first_seed_ + env;
  }
  void set_episode_seed(uint64_t seed) override { next_seed_ = seed; }

  [[nodiscard]] std::span<const double> get_metrics(int64_t env) const override {
    for (const auto& worker : workers_) {
      if (const auto metrics = worker->get_metrics(env); !metrics.empty()) return metrics;
    }
    return {};
  }

  [[nodiscard]] std::string render() const override { return workers_.front()->render(); }

 private:
  int64_t size_;
  bool has_baseline_;
  std::vector<std::unique_ptr<GymWorker>> workers_;
  Spec spec_;
  bool is_step_pending_ = false;
  int64_t first_seed_ = 0;
  std::optional<uint64_t> next_seed_;
};

// Sets config.env.python to the first interpreter that has Gymnasium.
std::unique_ptr<Batch> make_first_batch(GymWorkerConfig& config, int64_t size, int cpu_count) {
  std::string& python = config.env.python;
  std::vector<std::string> interpreters{python.empty() ? "python3" : python};
  const char* fallback_python = std::getenv("DQN_SPARE_PYTHON");
  if (python.empty() && fallback_python != nullptr) interpreters.emplace_back(fallback_python);
  std::string error_message;
  for (const std::string& interpreter : interpreters) {
    python = interpreter;
    try {
      return std::make_unique<GymBatch>(config, size, cpu_count);
    } catch (const GymnasiumNotFound& error) {
      error_message = error.what();
    }
  }
  throw InputError(fmt::format(
      "{}; run `{} -m pip install gymnasium`, or name another interpreter with --python",
      error_message, python));
}

}  // namespace

BatchMaker make_gym_factory(const EnvConfig& env, const Timeout& timeout, int cpu_count,
                            bool render) {
  const auto config = std::make_shared<GymWorkerConfig>(GymWorkerConfig{env, timeout, render});
  if (env.python.empty()) config->caller = get_python_caller();
  config->is_single_worker = config->caller && env.evaluation_count == 0 &&
                             (env.is_single_instance || config->caller->has_object);
  return [config, cpu_count, first_batch_flag = std::make_shared<std::once_flag>()](int64_t size) {
    // The first batch determines the interpreter and whether the environment has action masks.
    std::unique_ptr<Batch> batch;
    std::call_once(*first_batch_flag, [&] {
      batch = make_first_batch(*config, size, cpu_count);
      config->masked = batch->spec().masked;
    });
    if (!batch) batch = std::make_unique<GymBatch>(*config, size, cpu_count);
    return flatten_small_action_space(std::move(batch));
  };
}

}  // namespace dqn
