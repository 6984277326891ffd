#include "report/health.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "report/findings.h"

namespace dqn::report {
namespace {

Finding run_evidence_check(const RunFiles& run,
                           Finding (*check)(const RunFiles&, const HealthMetrics&)) {
  return run.evidence ? check(run, *run.evidence)
                      : Finding{{}, "This needs the final evaluation of a task with episodes."};
}

Finding check_options(const RunFiles& run) {
  const LearnerConfig& learner = run.config.learner;
  const HeadConfig& head = learner.network.head;
  const double learning_rate = run.config.schedule.learning_rate.start;
  if (learner.network.is_table() || run.kind != nullptr) return {};
  const std::string lr_text = fmt::format("The learning rate, {:g}, is too", learning_rate);
  if (learning_rate < 1e-5) return {true, lr_text + " low to move the weights.", "--lr 1e-3"};
  if (learning_rate > 0.03 && learner.optimizer.kind != OptimizerKind::sgd)
    return {true, lr_text + " high.", suggest_lower_lr(run)};
  if (run.config.replay.gamma == 1 && check_divergence(run).has_failed == true)
    return {true, "With gamma 1 there is no discount to keep the Q-values from growing.",
            "--gamma 0.99"};
  if (!run.evidence) return {};

  const double min_reward = run.evidence->lowest_reward;
  const double max_reward = run.evidence->highest_reward;
  const double magnitude = std::max(std::abs(min_reward), std::abs(max_reward));
  const std::string range_text =
      fmt::format("The rewards lie from {0:.{2}g} to {1:.{2}g}", min_reward, max_reward,
                  count_distinguishing_digits(min_reward, max_reward));
  if (head.has_support()) {
    const auto [low, high] = std::minmax({min_reward, max_reward, run.evidence->earned});
    return {low < head.v_min.value_or(low) || high > head.v_max.value_or(high),
            "The returns reach beyond v_min or v_max, where the categorical head clamps them.",
            "--v-min auto --v-max auto"};
  }
  if (!run.config.agent.normalize_returns && magnitude > 0 &&
      (magnitude < 0.02 || magnitude > 1000)) {
    return {true, range_text + ", which is far from the size that this network learns well.",
            "--normalize-returns true --huber-delta auto --clip-norm auto"};
  }
  return {head.uses_huber_loss &&
              learner.thresholds.huber_delta.value_or(INFINITY) < (max_reward - min_reward) / 50,
          range_text + ", and a huber_delta far under that fits their median and not their mean.",
          "--huber-delta auto --clip-norm auto"};
}

Finding check_horizon(const RunFiles& run) {
  if (run.curves.episode_count == 0) return {{}, "No episode has ended."};
  const double gamma = run.config.replay.gamma;
  const auto step_count = static_cast<double>(run.curves.buckets.back().step);
  const double mean_length = step_count / static_cast<double>(run.curves.episode_count);
  if (gamma >= 0.8 || mean_length * (1 - gamma) < 10)
    return {false, fmt::format("gamma is {:g}, for episodes of {:.0f} steps.", gamma, mean_length)};
  return {
      true,
      fmt::format("With gamma {:g} the policy weighs about {:.2g} steps of an episode of {:.0f}, "
                  "and is blind to what its actions cause later.",
                  gamma, 1 / (1 - gamma), mean_length),
      "--gamma 0.99"};
}

}  // namespace

std::string suggest_lower_lr(const RunFiles& run) {
  return fmt::format("--lr {:.2g}", std::min(run.config.schedule.learning_rate.start / 5, 1e-3));
}

std::string suggest_more_steps(const RunFiles& run) {
  return fmt::format("--steps {}",
                     std::max<int64_t>(4 * run.summary.value("steps", int64_t{0}), 20'000));
}

std::string suggest_progress_fix(const RunFiles& run) {
  for (const Finding& cause : {check_options(run), run_evidence_check(run, check_history),
                               check_horizon(run), run_evidence_check(run, check_reward_sparsity),
                               check_update_count(run), check_still_improving(run)}) {
    if (cause.has_failed == true) return cause.advice;
  }
  return {};
}

Json check_health(const RunFiles& run) {
  Json::array_t checks;
  const auto add_check = [&](const char* name, const char* neutral_title, const char* pass_title,
                             const char* fail_title, const Finding& finding) {
    const bool has_failed = finding.has_failed == true;
    const bool has_passed = finding.has_failed == false;
    checks.push_back({{"name", name},
                      {"title", has_failed   ? fail_title
                                : has_passed ? pass_title
                                             : neutral_title},
                      {"verdict", has_failed   ? "warning"
                                  : has_passed ? "fine"
                                               : "unknown"},
                      {"finding", finding.text},
                      {"advice", has_failed ? finding.advice : ""}});
  };
  add_check("history", "Hidden state", "No sign of a hidden state", "The policy needs a history",
            run_evidence_check(run, check_history));
  add_check("horizon", "The discount", "The discount looks ahead", "The discount is short-sighted",
            check_horizon(run));
  add_check("rewards", "Rewards", "Enough rewards were seen", "Next to no rewards were seen",
            run_evidence_check(run, check_reward_sparsity));
  add_check("updates", "Updates", "The network was trained", "Too few updates",
            check_update_count(run));
  add_check("divergence", "The loss", "The loss stayed in bounds", "The loss diverges",
            check_divergence(run));
  add_check("dead-units", "Hidden units", "Enough units are alive", "Dead units",
            run_evidence_check(run, check_dead_units));
  add_check("improving", "The end of the run", "The return had levelled off",
            "Still improving at the end", check_still_improving(run));
  add_check("one-action", "Actions", "Not stuck on one action", "One action whatever is seen",
            run_evidence_check(run, check_constant_action));
  add_check("random", "Random play", "Better than random play", "No better than random play",
            check_random_baseline(run));
  add_check("values", "Q-values", "The Q-values are not inflated", "Q-values far above the returns",
            run_evidence_check(run, check_q_values));
  add_check("collapse", "The last policy", "Training kept what it learned",
            "Training undid what it learned", check_collapse(run));
  add_check("same-episodes", "Evaluation episodes", "The evaluation covers the task",
            "Every evaluation episode is the same",
            run_evidence_check(run, check_identical_episodes));

  if (run.config.task.is_offline)
    std::erase_if(checks, [](const Json& check) { return check["verdict"] == "unknown"; });
  const std::string warning = run.kind != nullptr ? run.kind->get_warning(run.summary) : "";
  if (!warning.empty()) add_check("estimate", "", "", "The result is in doubt", {true, warning});

  // An unusual option is reported only if a check that it could explain failed, or `lr` is extreme.
  const auto is_warning = [](const Json& check) {
    return check["verdict"] == "warning" && check["name"] != "same-episodes" &&
           check["name"] != "history";
  };
  const double learning_rate = run.config.schedule.learning_rate.start;
  const bool is_lr_extreme = learning_rate < 1e-6 || learning_rate > 1;
  const Finding finding = check_options(run);
  if (finding.has_failed == true && (is_lr_extreme || std::ranges::any_of(checks, is_warning))) {
    add_check("options", "", "", "An option does not suit the task", finding);
    const bool needs_history = checks[0]["name"] == "history" && checks[0]["verdict"] == "warning";
    std::rotate(checks.begin() + (needs_history ? 1 : 0), checks.end() - 1, checks.end());
  }
  if (run.summary.contains("baseline_verdict")) {
    add_check("baseline", "", "Better than the baseline", "No better than the baseline",
              check_user_baseline(run));
    std::rotate(checks.begin(), checks.end() - 1, checks.end());
  }
  return checks;
}

std::vector<std::string> collect_warnings(const RunFiles& run) {
  std::vector<std::string> warnings;
  for (const Json& check : check_health(run)) {
    if (check["verdict"] != "warning") continue;
    const std::string advice = check["advice"];
    warnings.push_back(check["finding"].get<std::string>() +
                       (advice.empty() ? "" : fmt::format(" Try {}.", advice)));
  }
  return warnings;
}

}  // namespace dqn::report
