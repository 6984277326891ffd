#include "env/gymnasium/gym_worker.h"

#include <fmt/format.h>
#include <hwy/cache_control.h>
#include <semaphore.h>
#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "core/assets.h"
#include "core/error.h"
#include "env/spec_json.h"

namespace dqn {
namespace {

using Clock = std::chrono::steady_clock;
using Json = nlohmann::ordered_json;

constexpr auto kMaxSpinDuration = std::chrono::microseconds(200);
constexpr int kMaxSpinBackoff = 63;
constexpr int64_t kMaxQueryCount = 4096;
// The bits of an environment's step flags. The worker receives them in the handshake.
constexpr uint8_t kTerminatedFlag = 1, kTruncatedFlag = 2, kLostLifeFlag = 4, kSuccessFlag = 8,
                  kFailureFlag = 16, kSkippedFlag = 32;

// Embeds the bridge's sources as a JSON object of strings, which is also a valid Python literal.
std::string build_worker_script() {
  Json sources;
  for (const auto& [path, text] : list_assets()) {
    if (!path.starts_with("python/dqn/bridge/")) continue;
    const std::string name = std::filesystem::path(path).stem();
    sources[name == "__init__" ? "dqn_gym" : "dqn_gym." + name] = text;
  }
  return fmt::format("{}start_worker({})", get_asset("python/dqn/bridge/boot.py"), sources.dump());
}

PythonProcess start_python(const GymWorkerConfig& config) try {
  if (config.caller) return PythonProcess(*config.caller);
  return {config.env.python, build_worker_script()};
} catch (const std::system_error& error) {
  if (error.code() == std::errc::no_such_file_or_directory) throw GymnasiumNotFound(error.what());
  throw InputError(fmt::format("python: {}", error.what()));
}

// Returns false if `semaphore` is not posted within 50 ms.
bool wait_for_semaphore(sem_t& semaphore) {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC, &now);
  const int64_t nanoseconds = now.tv_nsec + 50'000'000;
  const timespec deadline{now.tv_sec + nanoseconds / 1'000'000'000, nanoseconds % 1'000'000'000};
  return sem_clockwait(&semaphore, CLOCK_MONOTONIC, &deadline) == 0;
}

std::string to_json_line(const Json& message) {
  return message.dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
}

}  // namespace

// Semaphores provide memory ordering on every CPU, unlike plain flags written from Python, and
// need no system call unless the other process is sleeping.
struct GymWorker::Header {
  alignas(64) sem_t request_ready;
  alignas(64) sem_t response_ready;
  // The bridge's worker.py accesses the following five members as one int64 array.
  alignas(64) Command command;
  int64_t first_seed;
  int64_t has_failed;
  std::atomic<int64_t> current_env;  // the environment that is being stepped or queried
  int64_t query_count;
};

GymWorker::GymWorker(GymWorkerConfig config, int64_t first_env, int64_t env_count, bool can_spin)
    : config_(std::move(config)),
      first_env_(first_env),
      env_count_(env_count),
      can_spin_(can_spin),
      process_(start_python(config_)) {
  const EnvConfig& env = config_.env;
  const std::string function = env.baseline_kind == BaselineKind::function ? env.baseline : "";
  process_.send_line(
      to_json_line({{"id", env.name.substr(env.name.find(':') + 1)},
                    {"alone", config_.is_single_worker},
                    {"kwargs", env.kwargs},
                    {"wrappers", env.wrappers},
                    {"module", std::vector<unsigned char>(env.module.begin(), env.module.end())},
                    {"baseline", std::vector<unsigned char>(function.begin(), function.end())},
                    {"metrics", env.metrics},
                    {"seed", env.seed},
                    {"lives", env.lives_terminate},
                    {"ignore_parts", env.ignore_parts},
                    {"flatten_parts", env.flatten_parts},
                    {"hindsight", env.hindsight ? Json(*env.hindsight) : Json()},
                    {"count", env_count},
                    {"render", config_.render},
                    {"masked", config_.masked ? Json(*config_.masked) : Json()}}));
}

GymWorker::~GymWorker() {
  is_busy_ ? process_.kill() : send_command(Command::quit);
}

const Spec& GymWorker::await_start() {
  // No timeout for the handshake: the interpreter may be a script that first installs itself.
  const Json handshake = receive_message({INFINITY});
  if (!handshake.at("has_gymnasium"))
    throw GymnasiumNotFound(config_.env.python + " cannot import gymnasium");
  // No timeout for the calling program: it may be in a debugger or callback, and cannot be killed.
  if (handshake.value("is_caller", false)) config_.timeout.seconds = INFINITY;
  // The worker sends one progress message per environment that it creates, and then the spec.
  Json response;
  while (!response.contains("observation")) response = receive_message(config_.timeout);
  spec_ = spec_from_json(response);
  map_shared_memory();
  is_busy_ = false;
  return spec_;
}

void GymWorker::map_shared_memory() {
  Json layout{
      {"asked", offsetof(Header, request_ready)}, {"answered", offsetof(Header, response_ready)},
      {"words", offsetof(Header, command)},       {"row_bytes", spec_.observation_bytes()},
      {"most_queries", kMaxQueryCount},           {"remembered_steps", GoalQuery::kMaxSteps}};
  const auto for_each_array = [&](const auto& callback) {
    callback("actions", actions_, env_count_ * spec_.branch_count());
    callback("rewards", rewards_, env_count_);
    callback("metrics", metrics_, env_count_ * std::ssize(config_.env.metrics));
    callback("endings", flags_, env_count_);
    callback("next", next_observations_, env_count_ * spec_.observation_bytes());
    callback("last", last_observations_, env_count_ * spec_.observation_bytes());
    callback("next_masks", next_masks_, env_count_ * spec_.mask_size());
    callback("last_masks", last_masks_, env_count_ * spec_.mask_size());
    callback("queries", queries_, kMaxQueryCount);
    callback("verdicts", goal_rewards_, kMaxQueryCount);
  };
  size_t size = sizeof(Header);
  for_each_array([&]<class T>(const char* name, T* /*array*/, int64_t length) {
    layout[name] = std::exchange(size, size + (length * sizeof(T) + 7) / 8 * 8);
  });
  const int fd = process_.memory_fd();
  check_syscall(ftruncate(fd, static_cast<off_t>(size)), "cannot size shared memory");
  void* const mapping = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  check_syscall(mapping == MAP_FAILED ? -1 : 0, "cannot map shared memory");
  memory_ = {mapping, [size](void* address) { munmap(address, size); }};

  header_ = new (mapping) Header{};
  sem_init(&header_->request_ready, /*pshared=*/1, 0);
  sem_init(&header_->response_ready, /*pshared=*/1, 0);
  for_each_array([&]<class T>(const char* name, T*& array, int64_t /*length*/) {
    array = reinterpret_cast<T*>(static_cast<std::byte*>(mapping) + layout[name].get<size_t>());
  });
  layout["flags"] = {{"terminated", kTerminatedFlag}, {"truncated", kTruncatedFlag},
                     {"lost_life", kLostLifeFlag},    {"success", kSuccessFlag},
                     {"failure", kFailureFlag},       {"skipped", kSkippedFlag}};
  process_.send_line(to_json_line(layout));
}

void GymWorker::begin_reset(int64_t first_seed) {
  header_->first_seed = first_seed + first_env_;
  send_command(Command::reset);
}

void GymWorker::await_reset(Observations& out) {
  await_response();
  copy_observations(next_observations_, next_masks_, 0, env_count_, out);
}

void GymWorker::begin_step(std::span<const int64_t> actions) {
  const int64_t branch_count = spec_.branch_count();
  std::copy_n(&actions[first_env_ * branch_count], env_count_ * branch_count, actions_);
  send_command(Command::step);
}

void GymWorker::await_step(Step& out) {
  await_response();
  copy_observations(next_observations_, next_masks_, 0, env_count_, out.next);
  for (int64_t env = 0; env < env_count_; ++env) {
    const auto has_flag = [&](uint8_t flag) { return (flags_[env] & flag) != 0; };
    Outcome& outcome = out.outcomes[first_env_ + env];
    outcome = {
        rewards_[env], has_flag(kTerminatedFlag), has_flag(kTruncatedFlag), has_flag(kLostLifeFlag),
        std::nullopt,  has_flag(kSkippedFlag)};
    if (has_flag(kSuccessFlag | kFailureFlag)) outcome.success = has_flag(kSuccessFlag);
    if (out.has_ended(first_env_ + env))
      copy_observations(last_observations_, last_masks_, env, 1, out.last);
  }
}

void GymWorker::select_baseline_actions(std::span<int64_t> actions) {
  const auto own_actions =
      actions.subspan(first_env_ * spec_.branch_count(), env_count_ * spec_.branch_count());
  std::ranges::copy(own_actions, actions_);
  send_command(Command::baseline);
  await_response();
  std::copy_n(actions_, own_actions.size(), own_actions.begin());
}

std::span<const double> GymWorker::get_metrics(int64_t env) const {
  if (env < first_env_ || env >= first_env_ + env_count_) return {};
  const size_t count = config_.env.metrics.size();
  return {metrics_ + (env - first_env_) * count, count};
}

std::string GymWorker::render() {
  send_command(Command::render);
  const Json response = receive_message(config_.timeout);
  await_response();
  return response.at("picture");
}

void GymWorker::compute_goal_rewards(int64_t env, std::span<const GoalQuery> queries,
                                     std::span<GoalReward> out) {
  if (env < first_env_ || env >= first_env_ + env_count_) return;
  for (int64_t offset = 0; offset < std::ssize(queries); offset += kMaxQueryCount) {
    const int64_t query_count = std::min(kMaxQueryCount, std::ssize(queries) - offset);
    header_->current_env = env - first_env_;
    header_->query_count = query_count;
    std::copy_n(&queries[offset], query_count, queries_);
    send_command(Command::compute_goal_rewards);
    await_response();
    std::copy_n(goal_rewards_, query_count, &out[offset]);
  }
}

void GymWorker::copy_observations(const std::byte* observations, const uint8_t* masks, int64_t env,
                                  int64_t env_count, Observations& out) const {
  const auto [bytes, mask] = out[first_env_ + env];
  std::copy_n(observations + env * bytes.size(), env_count * bytes.size(), bytes.data());
  std::copy_n(masks + env * mask.size(), env_count * mask.size(), mask.data());
}

void GymWorker::send_command(Command command) {
  is_busy_ = true;
  header_->command = command;
  sem_post(&header_->request_ready);
}

void GymWorker::await_response() {
  if (!spin_wait()) {
    auto progress_time = Clock::now();
    int64_t previous_env = header_->current_env;
    while (!wait_for_semaphore(header_->response_ready)) {
      // The timeout includes time this process was suspended, but the response is then ready.
      const int64_t env = header_->current_env;
      if (std::exchange(previous_env, env) != env) progress_time = Clock::now();
      if (process_.get_exit_cause() || config_.timeout.has_expired(Clock::now() - progress_time))
        throw_no_response();
    }
  }
  if (header_->has_failed != 0) receive_message(config_.timeout);  // throws the worker's error
  is_busy_ = false;
}

// Spinning avoids the wake-up latency, which exceeds a fast step, but delays a slow environment on
// the same core. Exponential backoff: after a failed spin, skip spinning for spin_backoff_ waits.
bool GymWorker::spin_wait() {
  if (!can_spin_) return false;
  if (spin_skip_count_ > 0) {
    --spin_skip_count_;
    return false;
  }
  const auto deadline = Clock::now() + kMaxSpinDuration;
  for (; Clock::now() < deadline; hwy::Pause()) {
    if (sem_trywait(&header_->response_ready) != 0) continue;
    spin_backoff_ = 0;
    return true;
  }
  spin_skip_count_ = spin_backoff_;
  spin_backoff_ = std::min(2 * spin_backoff_ + 1, kMaxSpinBackoff);
  return false;
}

Json GymWorker::receive_message(const Timeout& timeout) {
  const std::optional<std::string> line = process_.receive_line(timeout);
  if (!line) throw_no_response();
  Json message = Json::parse(*line);
  if (message.contains("refusal"))
    throw InputError(fmt::format("env {}: {}", config_.env.name, message.value("refusal", "")));
  if (message.contains("error")) throw std::runtime_error(message.value("error", ""));
  return message;
}

void GymWorker::throw_no_response() const {
  const auto exit_cause = process_.get_exit_cause();
  if (!exit_cause) throw std::runtime_error(config_.timeout.format_message());
  const std::string python = config_.caller ? "" : " (" + config_.env.python + ")";
  throw std::runtime_error(fmt::format("the environment's process{} {}", python, *exit_cause));
}

}  // namespace dqn
