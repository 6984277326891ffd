#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "report/findings.h"

namespace dqn::report {
namespace {

constexpr int64_t kMinEpisodes = 20;

// Statistics of the episodes that end between two fractions of the run's steps.
struct EpisodeStatistics {
  EpisodeStatistics(const Curves& curves, double start_fraction, double end_fraction) {
    const auto total_steps = static_cast<double>(curves.buckets.back().step);
    double return_sum = 0;
    double squared_return_sum = 0;
    std::vector<double> losses;
    for (const EpisodeBucket& bucket : curves.buckets) {
      const double fraction = static_cast<double>(bucket.step) / total_steps;
      if (fraction <= start_fraction || (fraction > end_fraction && episode_count > 0)) continue;
      episode_count += bucket.episode_count;
      return_sum += bucket.return_sum;
      squared_return_sum += bucket.squared_return_sum;
      if (bucket.loss_count > 0) losses.push_back(bucket.loss_sum / bucket.loss_count);
    }
    mean_return = return_sum / episode_count;
    const double variance = squared_return_sum / episode_count - mean_return * mean_return;
    variance_of_mean = std::max(0.0, variance) / episode_count;
    std::ranges::sort(losses);
    if (!losses.empty()) median_loss = losses[losses.size() / 2];
  }

  // Whether the mean return exceeds that of `other` by more than 2 standard errors.
  bool is_significantly_better(const EpisodeStatistics& other) const {
    return mean_return - other.mean_return >
           2 * std::sqrt(variance_of_mean + other.variance_of_mean);
  }

  double episode_count = 0;
  double mean_return = 0;
  double variance_of_mean = 0;
  std::optional<double> median_loss;
};

}  // namespace

Finding check_update_count(const RunFiles& run) {
  if (!run.summary.contains("updates")) return {{}, "The run has not begun."};
  const int64_t update_count = run.summary["updates"];
  if (update_count == 0)
    return {true, "The run ended before learning began.", suggest_more_steps(run)};
  // A few hundred updates suffice for an easy task.
  const bool has_too_few = update_count < (is_better_than_random(run) == false ? 1000 : 100) &&
                           run.summary.value("status", "") != "reached_target";
  return {has_too_few,
          fmt::format("The run made {} updates.{}", update_count,
                      has_too_few ? " That is too short for most tasks." : ""),
          suggest_more_steps(run)};
}

Finding check_divergence(const RunFiles& run) {
  const Curves& curves = run.curves;
  if (curves.episode_count < kMinEpisodes) return {{}, "Too few episodes have ended."};
  const EpisodeStatistics middle(curves, 0.25, 0.6);
  const EpisodeStatistics late(curves, 0.9, 1);
  if (!middle.median_loss || !late.median_loss) return {{}, "Too few episodes had updates."};
  // The loss also grows with the returns, and with the first rewards of a sparse task. In the
  // latter case the Q-values stay within one reward of the returns.
  const auto& evidence = run.evidence;
  const bool are_values_accurate = evidence && std::abs(evidence->predicted - evidence->earned) <
                                                   std::max(std::abs(evidence->lowest_reward),
                                                            std::abs(evidence->highest_reward));
  const bool diverges =
      !are_values_accurate && *late.median_loss > 3 * *middle.median_loss &&
      !late.is_significantly_better(middle) &&
      *late.median_loss > 10 * EpisodeStatistics(curves, 0, 0.25).median_loss.value_or(0);
  std::string text =
      fmt::format("The loss was {:.3g} in the middle of the run and {:.3g} at its end.",
                  *middle.median_loss, *late.median_loss);
  if (diverges) text += " It is running away, and the return has not risen with it.";
  const bool has_layer_norm = run.config.learner.network.layer_norm;
  return {diverges, text, suggest_lower_lr(run) + (has_layer_norm ? "" : " --layer-norm true")};
}

// Without paired episodes the curve's standard error is unknown. A collapse then requires two low
// final points; a single one leaves the check undecided.
Finding check_collapse(const RunFiles& run) {
  if (run.config.task.is_offline)
    return {{}, "The later policies from a log are meant to be bolder."};
  const bool has_evaluations = run.config.evaluation.interval > 0;
  std::vector<CurvePoint> scores =
      has_evaluations ? run.curves.evaluation : run.curves.rolling_mean;
  if (run.evidence && run.evidence->over_last.episodes > 1 && scores.size() > 1)
    return compare_with_last_policy(run, *run.evidence);
  const auto has_partial_window = [&](auto& point) {
    return point.episode < run.curves.window_size;
  };
  if (!has_evaluations) std::erase_if(scores, has_partial_window);
  if (scores.size() < 3) return {{}, "There have been too few evaluations."};
  const auto [worst, best] = std::ranges::minmax(scores, {}, &CurvePoint::value);
  const double last_score = scores.back().value;
  double min_score = worst.value;
  for (const CurvePoint& point : run.curves.rolling_mean)
    min_score = std::min(min_score, point.value);
  const double drop_threshold = std::max((best.value - min_score) / 2, std::abs(best.value) / 4);
  std::string text = fmt::format("The best {} was {:.4g}, at step {}, and the last was {:.4g}.",
                                 has_evaluations ? "evaluation" : "rolling return", best.value,
                                 best.step, last_score);
  if (best.value - last_score <= drop_threshold / 2) return {false, text};
  if (best.value - std::max(last_score, scores[scores.size() - 2].value) <= drop_threshold)
    return {{}, text + " The curve cannot tell whether that fall is noise."};
  text += " Training undid what it had learned";
  if (!has_evaluations) return {true, text + ", and policy.pt is the last.", "--eval-every 10000"};
  return {true, text + "; policy.pt is the best one.",
          suggest_lower_lr(run) + " --lr-schedule linear"};
}

// Compares the gain over the last third with the noise and with the total gain over random play.
Finding check_still_improving(const RunFiles& run) {
  const Json interval = run.summary.value("eval_interval", Json());
  const Json random_return = run.summary.value("random_return", Json());
  if (!interval.is_array() || !random_return.is_number() || run.kind != nullptr)
    return {{}, "This needs the final evaluation of several episodes."};
  if (run.summary["status"] == "reached_target") return {false, "The run reached its target."};
  const std::vector<CurvePoint>& evaluations = run.curves.evaluation;
  double earlier_return = 0;
  double later_return = 0;
  bool has_improved = false;
  if (evaluations.size() >= 2) {
    const auto find_best_before_tail = [&](int64_t tail_divisor) {
      const auto late =
          evaluations.end() - (std::ssize(evaluations) + tail_divisor - 1) / tail_divisor;
      return std::ranges::max_element(evaluations.begin(), late, {}, &CurvePoint::value)->value;
    };
    earlier_return = find_best_before_tail(3);
    // The final and periodic evaluations use different episodes, and both must show the gain.
    later_return = std::min(evaluations.back().value, run.summary["eval_return"].get<double>());
    has_improved =
        later_return - earlier_return > interval[1].get<double>() - interval[0].get<double>();
    // Excludes a late jump that has since reached a plateau.
    has_improved &=
        evaluations.back().value - find_best_before_tail(5) > (later_return - earlier_return) / 10;
  } else if (run.curves.episode_count < kMinEpisodes) {
    return {{}, "Too few episodes have ended."};
  }
  // A short run has too few evaluation episodes, so falls back to the training returns.
  if (!has_improved && evaluations.size() < 5 && run.curves.episode_count >= kMinEpisodes) {
    const EpisodeStatistics earlier(run.curves, 0.5, 0.75);
    const EpisodeStatistics later(run.curves, 0.75, 1);
    earlier_return = earlier.mean_return;
    later_return = later.mean_return;
    has_improved = later.is_significantly_better(earlier);
  }
  constexpr double kMinGainFraction = 0.1;
  const bool is_improving =
      has_improved && later_return - earlier_return >
                          kMinGainFraction * (later_return - random_return.get<double>());
  return {is_improving,
          fmt::format("{0}he return went from {1:.{3}g} to {2:.{3}g} in the last part of the run.",
                      is_improving ? "The policy was still improving when the run ended: t" : "T",
                      earlier_return, later_return,
                      count_distinguishing_digits(earlier_return, later_return)),
          suggest_more_steps(run)};
}

}  // namespace dqn::report
