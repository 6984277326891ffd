#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "algorithms/registry.h"
#include "core/statistics.h"
#include "report/findings.h"

namespace dqn::report {
namespace {

using ReturnDifference = HealthMetrics::ReturnDifference;

bool is_significant(const ReturnDifference& difference) {
  return difference.mean > 2 * difference.error;
}

// Whether `difference` exceeds 2 standard errors but fails the t-test for its episode count.
bool has_too_few_episodes(const ReturnDifference& difference) {
  return is_significant(difference) && difference.episodes > 0 &&
         (difference.episodes < 2 ||
          difference.mean <= compute_t_quantile(difference.episodes) * difference.error);
}

Finding describe_too_few_episodes(const ReturnDifference& difference, std::string_view claim) {
  return {{},
          fmt::format("{} {} too few to tell whether {}; --final-episodes sets their number.",
                      difference.episodes, difference.episodes == 1 ? "episode is" : "episodes are",
                      claim)};
}

}  // namespace

std::optional<bool> is_better_than_random(const RunFiles& run) {
  if (run.kind != nullptr) return run.kind->beats_baseline(run.summary);
  return run.evidence ? std::optional(is_significant(run.evidence->over_random)) : std::nullopt;
}

Finding check_user_baseline(const RunFiles& run) {
  const Json interval = run.summary.value("baseline_difference_interval", Json());
  const bool is_better = interval.is_array() && interval.at(0) > 0;
  std::string advice = suggest_progress_fix(run);
  // Four times the episodes would halve the interval.
  if (advice.empty() && run.evidence &&
      (!interval.is_array() || run.summary["baseline_difference"] > 0))
    advice = fmt::format("--final-episodes {}", 4 * run.summary.value("eval_episodes", int64_t{1}));
  return {!is_better, run.summary["baseline_verdict"], advice};
}

Finding check_random_baseline(const RunFiles& run) {
  const std::optional<bool> is_better = is_better_than_random(run);
  if (!is_better) return {{}, "This needs the final evaluation."};
  const double policy_return = run.summary.at("eval_return");
  const double random_return = run.summary.at("random_return");
  const std::string details =
      fmt::format("it earns {0:.{3}g}, and random {1} {2:.{3}g}", policy_return,
                  run.kind != nullptr ? run.kind->info().baseline : "play", random_return,
                  count_distinguishing_digits(policy_return, random_return));
  const std::string claim = "policy is better than random play: " + details;
  if (run.evidence && has_too_few_episodes(run.evidence->over_random))
    return describe_too_few_episodes(run.evidence->over_random, "the " + claim);
  if (*is_better) return {false, "The " + claim + "."};
  std::string text = "The policy is no better than random play: " + details;
  text += policy_return > random_return ? ", a lead that is within the noise." : ".";
  if (run.kind != nullptr) text += " " + run.kind->info().likely_cause;
  std::string advice = suggest_progress_fix(run);
  // Four times the episodes would make such a lead significant.
  if (advice.empty() && run.evidence &&
      run.evidence->over_random.mean > run.evidence->over_random.error)
    advice = fmt::format("--final-episodes {}", 4 * run.summary.value("eval_episodes", int64_t{1}));
  return {true, text, advice};
}

Finding compare_with_last_policy(const RunFiles& run, const HealthMetrics& evidence) {
  const int64_t policy_step = run.summary["policy_step"];
  if (policy_step == run.summary["steps"])
    return {false,
            "The last policy has the highest mean return of those compared, and is policy.pt."};
  const ReturnDifference& difference = evidence.over_last;
  const double half_width = compute_t_quantile(difference.episodes) * difference.error;
  const std::string details = fmt::format(
      "policy.pt is from step {}, and earned {:.4g} more than the last policy over {} pairs of "
      "episodes (95% interval {:.4g} to {:.4g}).",
      policy_step, difference.mean, difference.episodes, difference.mean - half_width,
      difference.mean + half_width);
  const double drop_threshold = evidence.over_random.mean / 4;
  if (difference.mean + half_width <= drop_threshold) return {false, details};
  if (difference.mean <= std::max(drop_threshold, half_width) || is_better_than_random(run) != true)
    return {{}, "The episodes cannot tell whether the last policy is much worse: " + details};
  return {true, "Training undid what it had learned: " + details,
          suggest_lower_lr(run) + " --lr-schedule linear"};
}

Finding check_history(const RunFiles& /*run*/, const HealthMetrics& evidence) {
  const HealthMetrics::HistoryGain& gain = evidence.history_gain;
  if (gain.samples == 0) {
    return {{},
            "This needs a policy without a history, a frame stack or a recurrent cell, and a few "
            "thousand steps of a few dozen episodes in the replay buffer."};
  }
  const std::string details = fmt::format(
      "earlier observations, earlier actions and the step index predict {:.0f}% of the variance "
      "of the TD errors on held-out episodes (standard error {:.0f}%).",
      100 * std::clamp(gain.mean, 0.0, 1.0), 100 * gain.error);
  if (!gain.is_significant()) return {false, "No hidden state was found: " + details};
  const std::string text = "The observation lacks part of the state: " + details;
  if (gain.length > 0) return {true, text, fmt::format("--history {}", gain.length)};
  return {true,
          text + " That needs the episode's first observation, which a short --history loses.",
          "--recurrent gru"};
}

Finding check_reward_sparsity(const RunFiles& run, const HealthMetrics& evidence) {
  if (evidence.replay_steps == 0) return {{}, "This needs a replay buffer."};
  constexpr int64_t kMinInformativeSteps = 50;
  // A policy that no longer fails also sees constant rewards, but its earlier steps did not.
  const bool was_always_sparse = evidence.eventful_steps < 10 &&
                                 run.summary["steps"] <= evidence.replay_steps &&
                                 !run.config.is_pretrained;
  const bool is_sparse =
      evidence.eventful_steps < std::min(kMinInformativeSteps, evidence.replay_steps / 50) &&
      (was_always_sparse || is_better_than_random(run) != true);
  std::string text = fmt::format(
      "{} of the last {} steps of training had a reward or an ending that set them apart.",
      evidence.eventful_steps, evidence.replay_steps);
  if (is_sparse) {
    text = "Next to no rewards were seen: " + text +
           " Exploration has to find more, as that of the preset explore may, or the task has to "
           "reward progress on the way.";
  }
  return {is_sparse, text, std::string(trim(suggest_exploration(run.config.agent)))};
}

Finding check_constant_action(const RunFiles& run, const HealthMetrics& evidence) {
  const std::string share = fmt::format("{:.3g}%", 100 * evidence.commonest_share);
  if (!evidence.has_rival)
    return {false, "Its commonest action makes up " + share + " of the policy's choices."};
  const std::string description =
      "The policy takes one action, " + evidence.commonest_action.dump() +
      (evidence.commonest_share == 1 ? ", whatever it sees" : ", in " + share + " of its choices");
  if (is_significant(evidence.over_rival) && is_better_than_random(run) == true) {
    if (has_too_few_episodes(evidence.over_rival))
      return describe_too_few_episodes(evidence.over_rival, "it beats the constant policies");
    return {false,
            description + ", and earns more than the other constant policies that were tried."};
  }
  const std::string baseline =
      is_significant(evidence.over_rival)
          ? "random play"
          : "the constant policy of action " + evidence.rival_action.dump();
  return {true, description + ", and is no better than " + baseline + ".",
          suggest_progress_fix(run)};
}

Finding check_q_values(const RunFiles& run, const HealthMetrics& evidence) {
  if (evidence.valued_steps == 0) return {{}, "No episode was long enough to tell."};
  if (run.summary["eval_episodes"] < 2) return {{}, "One episode is too few to tell."};
  if (run.config.learner.network.head.risk < 1)
    return {{}, "Under risk, the values are those of the worst returns."};
  // Underestimation is no fault: values lag behind a policy that improves. Where the returns are
  // near 0, a harmless bias can exceed them, so it is also compared with the lead over random play.
  const double bias = evidence.predicted - evidence.earned;
  const bool is_overestimated =
      bias > std::max({3 * evidence.gap_error, evidence.earned_size / 2,
                       std::abs(evidence.predicted) / 2, evidence.over_random.mean / 100});
  const std::string details = fmt::format(
      "over the steps of greedy play they predicted {:.3g} on average, and the "
      "discounted return that followed was {:.3g}.",
      evidence.predicted, evidence.earned);
  if (!is_overestimated) return {false, "The Q-values are not far above the returns: " + details};
  if (run.summary["status"] == "reached_target")
    return {false, "The run reached its target before its Q-values had settled: " + details};
  const std::string advice =
      run.config.learner.target.is_double ? suggest_progress_fix(run) : "--double true";
  return {true, "The Q-values are far above the returns: " + details, advice};
}

Finding check_dead_units(const RunFiles& run, const HealthMetrics& evidence) {
  if (evidence.units == 0) return {{}, "There is no hidden layer."};
  // An easy task may need few active units, so warns only if the policy is no better than random.
  const bool is_mostly_dead =
      5 * evidence.dead_units > 4 * evidence.units && is_better_than_random(run) != true;
  return {is_mostly_dead,
          fmt::format("{} of the {} units in layer {} never fire on a sample of replay; no layer "
                      "has a larger share.",
                      evidence.dead_units, evidence.units, evidence.layer),
          run.config.learner.network.layer_norm ? suggest_lower_lr(run) : "--layer-norm true"};
}

Finding check_identical_episodes(const RunFiles& run, const HealthMetrics& evidence) {
  if (run.summary["eval_episodes"] < 2) return {{}, "Only one episode was played."};
  if (!evidence.same_episodes) return {false, "The evaluation episodes differ from one another."};
  if (run.config.env.name == "grid")
    return {false, "The grid has no chance in it, so one episode tells all."};
  return {true,
          fmt::format("All {} evaluation episodes were the same one, so the score says nothing "
                      "about any other start. If the task is meant to vary, draw its randomness "
                      "from the seed that reset is given (self.np_random in Gymnasium). If it is "
                      "not, one episode is enough.",
                      run.summary["eval_episodes"].dump()),
          "--final-episodes 1"};
}

}  // namespace dqn::report
