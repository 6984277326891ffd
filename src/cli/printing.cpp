#include "cli/printing.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <thread>

#include "core/error.h"
#include "core/text.h"
#include "eval/episode_format.h"

namespace dqn {
namespace {

void print_run(const RunResult& run) {
  const std::string counts_text =
      run.task_score && run.episodes == 0
          ? ""
          : fmt::format("{} steps, {} episodes and ", run.steps, run.episodes);
  fmt::print("{} after {}{} updates in {:.2f} s.", run.status == "stopped" ? "Stopped" : "Done",
             counts_text, run.updates, run.train_seconds);
  if (run.task_score) {
    fmt::print(" {}", run.task_score->result_message);
  } else if (run.eval_return) {
    const int precision =
        1 + count_distinguishing_digits(*run.eval_return, run.random_return.value_or(0));
    fmt::print(" Greedy return: {:.{}g} {}", *run.eval_return, precision,
               run.eval_episodes == 1 ? "in a single episode, which gives no mean or interval"
                                      : fmt::format("over {} episodes", run.eval_episodes));
    if (const auto& interval = run.eval_interval; interval && interval->front() < interval->back())
      fmt::print(" (95% interval {0:.{2}g} to {1:.{2}g})", interval->front(), interval->back(),
                 precision);
    fmt::print(".");
    if (run.success_rate) fmt::print(" Success rate: {:.1f}%.", 100 * *run.success_rate);
    if (run.random_return) fmt::print(" Random play: {:.{}g}.", *run.random_return, precision);
  }
  if (const auto& selected = run.selected_options; selected.is_from_population)
    fmt::print(" Selected: --gamma {} --head {}{}.", selected.gamma, selected.head,
               selected.capacity ? fmt::format(" --capacity {}", *selected.capacity) : "");
  fmt::print("\n");
  if (run.final_episodes) {
    print_text(describe_episodes(*run.final_episodes));
    // Any other verdict is among the warnings.
    if (const auto& baseline = run.final_episodes->baseline;
        baseline && is_significantly_better(*baseline))
      fmt::print("{}\n", describe_baseline(*baseline));
  }
  for (const std::string& warning : run.warnings) fmt::print("Warning: {}\n", warning);
}

}  // namespace

void write_stderr(const std::string& text) {
  static_cast<void>(std::fwrite(text.data(), 1, text.size(), stderr));
}

void print_text(const std::string& text) {
  fmt::print("{}", text);
}

void print_warning(const std::string& text) {
  write_stderr(fmt::format("dqn: {}\n", text));
}

void print_results(const Results& results, bool is_root) {
  if (!results.is_multi_seed && !is_root) return;
  for (const RunResult& run : results.runs) {
    if (results.is_multi_seed) fmt::print("Seed {}: ", run.seed);
    print_run(run);
  }
  if (!is_root) return;
  if (const auto& estimate = results.eval_return) {
    fmt::print(
        "Interquartile mean of the greedy returns: {:.5g} (95% interval {:.5g} to {:.5g}).\n",
        estimate->value, estimate->low, estimate->high);
  }
  fmt::print("Saved in {}{}\n", results.folder.string(),
             results.report_path ? "; open report.html there to see what it learned" : "");
  if (results.is_multi_seed) return;
  if (const auto& score = results.runs.front().task_score) fmt::print("{}", score->tables);
  if (const auto& grid = results.runs.front().grid) fmt::print("\n{}", grid->text);
}

void print_episodes(const EvaluationResult& result, int64_t seed, bool as_json) {
  const std::vector<double> returns = result.list_returns();
  const double mean_return = compute_mean(returns);
  std::vector<double> squared_deviations(returns.begin(), returns.end());
  for (double& value : squared_deviations) value = (value - mean_return) * (value - mean_return);
  const double standard_deviation = std::sqrt(compute_mean(squared_deviations));
  const auto [min_return, max_return] = std::ranges::minmax(returns);
  if (as_json) {
    nlohmann::ordered_json json{{"episodes", returns.size()}, {"seed", seed},
                                {"mean_return", mean_return}, {"std_return", standard_deviation},
                                {"min_return", min_return},   {"max_return", max_return},
                                {"returns", returns}};
    for (const EpisodeResult& episode : result.episodes) {
      if (episode.seed) json["episode_seeds"].push_back(*episode.seed);
      if (episode.baseline_return) json["baseline_returns"].push_back(*episode.baseline_return);
    }
    json.update(summarize_episodes(result));
    return fmt::print("{}\n", json.dump());
  }
  if (returns.size() == 1) {
    fmt::print("Return of a single episode: {:.5g}\n", mean_return);
  } else {
    fmt::print("Mean return over {} episodes: {:.5g} (deviation {:.3g}, from {:.5g} to {:.5g})\n",
               returns.size(), mean_return, standard_deviation, min_return, max_return);
  }
  print_text(describe_episodes(result));
  if (result.baseline) fmt::print("{}\n", describe_baseline(*result.baseline));
}

void draw_frame(std::FILE* stream, const std::string& frame, int64_t& previous_line_count) {
  if (frame.empty()) throw InputError("--render: this environment does not support rendering");
  if (frame == " ") return;  // The environment renders in its own window.
  if (isatty(fileno(stream)) == 0) return fmt::print(stream, "{}\n", frame);
  if (previous_line_count > 0) fmt::print(stream, "\x1b[{}F\x1b[J", previous_line_count);
  fmt::print(stream, "{}", frame);
  static_cast<void>(std::fflush(stream));
  previous_line_count = std::ranges::count(frame, '\n');
  std::this_thread::sleep_for(std::chrono::milliseconds(previous_line_count > 1 ? 200 : 20));
}

}  // namespace dqn
