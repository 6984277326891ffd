#pragma once

#include <nlohmann/json_fwd.hpp>

#include "config/config.h"
#include "env/batch.h"
#include "env/gymnasium/python_process.h"

namespace dqn {

struct GymWorkerConfig {
  EnvConfig env;
  Timeout timeout;
  bool render = false;
  std::optional<PythonCaller> caller;  // if set, provides the workers instead of env.python
  bool is_single_worker = false;       // one worker at a time, so it can be `caller` itself
  std::optional<bool> masked;  // detected by the first batch only, because that requires a reset
};

struct GymnasiumNotFound : std::runtime_error {  // also thrown if the interpreter is missing
  using std::runtime_error::runtime_error;
};

// The client of one python/dqn/bridge/ process, which steps a range of a batch's environments.
// Requests are split into begin_* and await_*, so that several workers can run concurrently.
class GymWorker {
 public:
  // `can_spin` enables busy-waiting for responses, which requires an idle core.
  GymWorker(GymWorkerConfig config, int64_t first_env, int64_t env_count, bool can_spin);
  ~GymWorker();
  GymWorker(const GymWorker&) = delete;
  GymWorker& operator=(const GymWorker&) = delete;

  const Spec& await_start();

  // Environment e of the batch is seeded with first_seed + e.
  void begin_reset(int64_t first_seed);
  void await_reset(Observations& out);
  void begin_step(std::span<const int64_t> actions);
  void await_step(Step& out);
  // These two use the batch's indices, and skip the environments of other workers.
  void select_baseline_actions(std::span<int64_t> actions);
  [[nodiscard]] std::span<const double> get_metrics(int64_t env) const;
  std::string render();
  // Does nothing if `env` belongs to another worker.
  void compute_goal_rewards(int64_t env, std::span<const GoalQuery> queries,
                            std::span<GoalReward> out);

 private:
  enum class Command : int64_t { reset, step, render, compute_goal_rewards, baseline, quit };
  struct Header;

  void map_shared_memory();
  void send_command(Command command);
  void await_response();
  bool spin_wait();
  nlohmann::ordered_json receive_message(const Timeout& timeout);
  [[noreturn]] void throw_no_response() const;
  void copy_observations(const std::byte* observations, const uint8_t* masks, int64_t env,
                         int64_t env_count, Observations& out) const;

  GymWorkerConfig config_;
  int64_t first_env_;
  int64_t env_count_;
  bool can_spin_;
  PythonProcess process_;
  Spec spec_;

  std::shared_ptr<void> memory_;
  Header* header_ = nullptr;
  int64_t* actions_ = nullptr;
  double* rewards_ = nullptr;
  double* metrics_ = nullptr;
  uint8_t* flags_ = nullptr;  // see kTerminatedFlag in gym_worker.cpp
  std::byte* next_observations_ = nullptr;
  std::byte* last_observations_ = nullptr;
  uint8_t* next_masks_ = nullptr;
  uint8_t* last_masks_ = nullptr;
  GoalQuery* queries_ = nullptr;
  GoalReward* goal_rewards_ = nullptr;

  bool is_busy_ = true;
  int spin_backoff_ = 0;
  int spin_skip_count_ = 0;
};

}  // namespace dqn
