#include "tasks/offline/verdict.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "core/text.h"
#include "eval/episode_format.h"

namespace dqn {
namespace {

using Json = nlohmann::ordered_json;

std::string describe_gain(const PolicyComparison& comparison, const LogSubset& subset) {
  const double logged_return = comparison.logged_value.value;
  if (!comparison.value || !comparison.gain) {
    const std::string reason =
        comparison.is_uncovered
            ? fmt::format(
                  "{:.3g}% of its steps would be states or actions that the held-out "
                  "episodes do not cover (uncovered_share)",
                  100 * std::min(comparison.uncovered_fraction, 1.0))
            : fmt::format("only {} held-out transitions have the policy's action",
                          comparison.match_count);
    return fmt::format(
        "The log cannot support an estimate of the policy's return: {}. The log's own policy "
        "earned {:.5g}, discounted.",
        reason, logged_return);
  }
  const Estimate& value = *comparison.value;
  const Estimate& gain = *comparison.gain;
  return fmt::format(
      "From the {0}, the policy's discounted return is estimated at {1:.{5}g} (95% interval "
      "{2:.{5}g} to {3:.{5}g}), and the log's own was {4:.{5}g}. The gain is {6:.3g} ({7:.3g} to "
      "{8:.3g}). {9}{10}",
      fmt::format(fmt::runtime(subset.log->is_unordered ? "states of {} transitions"
                                                        : "first rows of {} episodes"),
                  subset.episodes.size()),
      value.value, value.low, value.high, logged_return,
      std::max(6, count_distinguishing_digits(value.low, value.high)), gain.value, gain.low,
      gain.high,
      comparison.model_error > 0 ? "The intervals are widened, since the estimator failed a check "
                                   "on this log; the observation may lack part of the state. "
                                 : "",
      gain.low > 0    ? "The new policy is better."
      : gain.high < 0 ? "The new policy is worse."
                      : "The log cannot tell the two apart.");
}

}  // namespace

Json summarize_comparison(const PolicyComparison& comparison, const LogSubset& subset,
                          const std::optional<PolicyComparison>& baseline) {
  Json summary;
  const auto add_estimate = [&](const char* value_key, const char* interval_key,
                                const std::optional<Estimate>& estimate) {
    summary[value_key] = estimate ? Json(estimate->value) : Json();
    summary[interval_key] = estimate ? Json{estimate->low, estimate->high} : Json();
  };
  add_estimate("estimated_return", "estimated_interval", comparison.value);
  add_estimate("logged_return", "logged_interval", comparison.logged_value);
  add_estimate("estimated_gain", "gain_interval", comparison.gain);
  summary["uncovered_share"] = comparison.uncovered_fraction;
  summary["verdict"] = describe_gain(comparison, subset);
  if (!baseline) return summary;
  summary["baseline_return"] = baseline->value ? Json(baseline->value->value) : Json();
  if (const auto difference = estimate_difference(comparison, *baseline)) {
    summary.update(summarize_baseline(
        {summary["baseline_return"], *difference, std::ssize(comparison.episode_terms)}));
    return summary;
  }
  add_estimate("baseline_difference", "baseline_difference_interval", std::nullopt);
  summary["baseline_verdict"] = fmt::format(
      "The log cannot show whether the policy beats the baseline, since it supports no estimate of "
      "the {}'s return.",
      baseline->value ? "policy" : "baseline");
  return summary;
}

std::string format_verdict(const Json& summary) {
  const std::string verdict = summary["verdict"];
  return summary.contains("baseline_verdict")
             ? verdict + " " + summary["baseline_verdict"].get<std::string>()
             : verdict;
}

}  // namespace dqn
