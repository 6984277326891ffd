#include "tasks/offline/task.h"

#include <fmt/format.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "core/text.h"
#include "report/run_files.h"
#include "tasks/offline/behaviour_model.h"
#include "tasks/offline/count_model.h"
#include "tasks/offline/disagreement.h"
#include "tasks/offline/log_file.h"
#include "tasks/offline/log_writer.h"
#include "tasks/offline/verdict.h"

namespace dqn {
namespace {

using Json = nlohmann::ordered_json;

constexpr const char* kDisagreementFile = "departures.json";
// Lower than for the test, because validation runs once per checkpoint.
constexpr int64_t kMaxValidationRows = 30'000;
constexpr int64_t kMaxTestRows = 100'000;

class OffPolicyScorer final : public Scoring {
 public:
  // Also sets `train.inverse_counts`.
  OffPolicyScorer(const LogConfig& config, LogSubset& train, const LogSubset& validation,
                  const LogSubset& test, std::optional<PolicyComparison> baseline)
      : gamma_(config.gamma),
        baseline_(std::move(baseline)),
        test_subset_(test),
        survival_(compute_survival(*train.log, gamma_)),
        validation_(validation, config.frame_stack, kMaxValidationRows),
        test_(test, config.frame_stack, kMaxTestRows) {
    train.inverse_counts = fit_behaviour_model(
        config.frame_stack, EpisodeSample(train, config.frame_stack, kMaxTestRows),
        std::array{&validation_, &test_});
    // A large log is subsampled, so some of its transitions have no value.
    if (std::ssize(train.inverse_counts) != train.transition_count()) train.inverse_counts.clear();
  }

  ValidationResult run_validation(QFunction& policy, const Backend& /*backend*/) const override {
    const auto [bound, is_supported] = validate_policy(policy, validation_, gamma_, survival_);
    return {bound, is_supported ? std::optional(bound) : std::nullopt};
  }

  Score test_policy(QFunction& policy, const Backend& /*backend*/,
                    const std::filesystem::path& run_directory) const override {
    const auto comparison = compare_with_log(policy, test_, test_subset_, gamma_, survival_);
    replace_file(run_directory / kDisagreementFile,
                 summarize_disagreement(test_, comparison.actions).dump());
    const Json summary = summarize_comparison(comparison, test_subset_, baseline_);
    return {.eval_return = comparison.value,
            .result_message = format_verdict(summary),
            .summary_json = summary.dump()};
  }

  BatchMaker get_demo_env_factory() const override { return {}; }

 private:
  double gamma_;
  std::optional<PolicyComparison> baseline_;
  LogSubset test_subset_;
  std::vector<double> survival_;
  EpisodeSample validation_;
  EpisodeSample test_;
};

// Returns the training, validation and test subsets, which are consecutive ranges of episodes.
std::array<LogSubset, 3> split_episodes(const std::shared_ptr<const Log>& log,
                                        const LogConfig& config) {
  const std::span episodes(log->episodes);
  const auto count_episodes = [&](double fraction) {
    return std::max<int64_t>(std::llround(fraction * static_cast<double>(episodes.size())), 2);
  };
  const int64_t test_count = count_episodes(config.test_share);
  const int64_t validation_count = count_episodes(config.validation_share);
  const int64_t train_count = std::ssize(episodes) - test_count - validation_count;
  if (train_count < 1 || LogSubset{log, episodes.first(train_count)}.transition_count() == 0) {
    throw InputError(fmt::format(
        "{} has {} episodes, which leaves nothing to train on after {} are held out. If it is one "
        "long stream, number its segments, such as days or weeks, in a column episode",
        get_display_name(config.data), episodes.size(), test_count + validation_count));
  }
  return {{{log, episodes.first(train_count)},
           {log, episodes.subspan(train_count, validation_count)},
           {log, episodes.last(test_count)}}};
}

struct TestEstimate {
  LogSubset test;
  PolicyComparison comparison;
};

// Reads the log as `trained.policy` needs it, and estimates that policy's return on the test
// episodes or, with `uses_all_episodes`, on all.
TestEstimate estimate_on_log(const TaskKind::Baseline& trained, LogConfig config,
                             bool uses_all_episodes, const WarningCallback& warn) {
  if (trained.spec.branch_count() > 1)
    throw InputError("a policy with a branch for each choice cannot be evaluated on a log");
  LogSchema schema = LogSchema::from_policy(trained.spec, LogConfig(trained.config));
  schema.splits_episodes |= uses_all_episodes;
  config.frame_stack = trained.config.env.frame_stack;
  const auto log = read_log(config, &schema, warn);
  if (trained.spec.masked && log->masks.empty())
    throw InputError("the policy was trained with action masks, and the log has no mask columns");
  const LogSubset full_log{log, log->episodes};
  const auto [train, validation, test] =
      uses_all_episodes ? std::array{full_log, full_log, full_log} : split_episodes(log, config);
  EpisodeSample sample(test, config.frame_stack, kMaxTestRows);
  fit_behaviour_model(config.frame_stack, EpisodeSample(train, config.frame_stack, kMaxTestRows),
                      std::array{&sample});
  return {test, compare_with_log(*trained.policy, sample, test, config.gamma,
                                 compute_survival(*log, config.gamma))};
}

// The baseline's estimate, under the discount of `config`, from the same episodes as `test`.
std::optional<PolicyComparison> estimate_baseline(const std::optional<TaskKind::Baseline>& baseline,
                                                  const LogConfig& config, bool uses_all_episodes,
                                                  const LogSubset& test) try {
  if (!baseline) return std::nullopt;
  if (baseline->policy->state_size() > 0 || baseline->spec.history.length > 0)
    throw InputError("a policy with a recurrent cell or a history cannot be evaluated on a log");
  TestEstimate estimate = estimate_on_log(*baseline, config, uses_all_episodes, {});
  const auto& terms = estimate.comparison.episode_terms;
  const size_t expected_count =
      EpisodeSample(test, config.frame_stack, kMaxTestRows).episodes.size();
  if (!std::ranges::equal(estimate.test.episodes, test.episodes, {}, &Log::Episode::first_row,
                          &Log::Episode::first_row) ||
      (!terms.empty() && terms.size() != expected_count)) {
    throw InputError(
        "its columns or frame_stack divide the log into other episodes than the policy's do, so "
        "the two cannot be paired");
  }
  return std::move(estimate.comparison);
} catch (const InputError& error) {
  throw InputError(fmt::format("baseline: {}", error.what()));
}

class OfflineTask final : public TaskKind {
 public:
  const Info& info() const override { return info_; }

  void check_config(const Config& config) const override {
    if (!config.task.is_offline) return;
    if (LogConfig(config).data.empty())
      throw InputError("env data needs a log; give one with --data FILE");
    if (config.learner.network.state_size > 0)
      throw InputError("a recurrent network cannot be evaluated on a log; use --frame-stack");
  }

  Task open(const Config& run_config, const WarningCallback& warn, const Spec* trained_spec,
            const std::optional<Baseline>& baseline) const override {
    const LogConfig config(run_config);
    if (run_config.schedule.length.episodes)
      throw InputError("the length of a run on a log is in updates; set steps, not episodes");
    std::optional<LogSchema> schema;
    if (trained_spec != nullptr) schema = LogSchema::from_policy(*trained_spec, config);
    const auto log = read_log(config, schema ? &*schema : nullptr, warn);
    auto [train, validation, test] = split_episodes(log, config);
    Task task({},
              std::make_shared<OffPolicyScorer>(config, train, validation, test,
                                                estimate_baseline(baseline, config, false, test)));
    // The count-based model has one-step expected returns of single frames.
    if (config.frame_stack == 1 && run_config.replay.n_step.value_or(1) == 1 &&
        run_config.learner.network.head.risk == 1 && run_config.replay.reward_clip == 0 &&
        !run_config.agent.penalty_weight)
      train.ratings = rate_actions(train, config.gamma);
    task.log = train;
    return task;
  }

  void print_data(const Config& config, const std::function<void(const std::string&)>& write,
                  const WarningCallback& warn) const override {
    const auto log = read_log(LogConfig(config), nullptr, warn);
    std::string text = format_log_header(log->spec, !log->propensities.empty());
    if (log->is_unordered) warn("each transition is printed as an episode of one step");
    for (int64_t index = 0; const Log::Episode& episode : log->episodes) {
      for (int64_t step = 0, row = episode.first_row; step < episode.row_count; ++step, ++row) {
        const bool is_last = step + 1 == log->count_steps(episode);
        const bool has_action = step < log->count_steps(episode);
        text += fmt::format("{},", index);
        append_log_row(
            log->spec, step, log->observation(row),
            std::span(log->masks).subspan(row * log->spec.mask_size(), log->spec.mask_size()),
            has_action ? format_action(log->spec, {&log->actions[row], 1}) : "",
            {log->rewards[row], is_last && episode.terminated, is_last && !episode.terminated},
            text);
        if (!log->propensities.empty())
          text.insert(text.size() - 1,
                      has_action ? fmt::format(",{}", log->propensities[row]) : ",");
        if (text.size() > 1 << 16) write(std::exchange(text, {}));
      }
      ++index;
    }
    write(text);
  }

  TestReport evaluate(const TestRequest& request, const TrainedPolicy& policy) const override {
    const LogConfig config(request.config);
    const auto [test, comparison] =
        estimate_on_log({policy.load(policy.spec), policy.config, policy.spec}, config,
                        request.uses_other_data, request.notice);
    const Json summary = summarize_comparison(
        comparison, test,
        estimate_baseline(request.baseline, config, request.uses_other_data, test));
    return {format_verdict(summary) + "\n", summary.dump()};
  }

  BatchMaker make_test_episodes(const TestRequest& /*request*/) const override {
    throw InputError("a log cannot be played; pass --env, or score its rows with dqn act");
  }

  std::optional<bool> beats_baseline(const Json& /*summary*/) const override {
    return std::nullopt;
  }

  std::string get_warning(const Json& summary) const override {
    if (const Json gain = summary.value("gain_interval", Json()); gain.is_array() && gain[1] < 0)
      return "The new policy is estimated to be worse than the log's own.";
    return !summary.contains("verdict") || summary["estimated_return"].is_number()
               ? ""
               : "The log cannot support an estimate, so try the policy with care before relying "
                 "on it. More episodes, or a larger test_share, may give one.";
  }

  Json read_page_data(const std::filesystem::path& run_directory) const override {
    return {{"departures", report::read_json_object(run_directory / kDisagreementFile).second}};
  }

 private:
  Info info_{.name = "data",
             .data_option = "data",
             .data_help = "Print a log as it is read",
             .result_files = {kDisagreementFile}};
};

}  // namespace

const TaskKind& get_offline_task() {
  static const OfflineTask task;
  return task;
}

LogSubset read_demonstrations(const LogConfig& config, const Spec& spec,
                              const WarningCallback& warn) {
  const LogSchema schema{.spec = spec, .splits_episodes = false};
  const auto log = read_log(config, &schema, warn);
  LogSubset full_log{log, log->episodes};
  if (full_log.transition_count() == 0)
    throw InputError(fmt::format("{} has no transition to train on", config.data));
  return full_log;
}

}  // namespace dqn
