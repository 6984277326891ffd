#include "run/summary.h"

#include <fmt/format.h>

#include <fstream>

#include "core/files.h"
#include "eval/episode_format.h"
#include "kernels/simd.h"
#include "storage/run_directory.h"

namespace dqn {
namespace {

using Json = nlohmann::ordered_json;

template <class T>
Json to_json_or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

}  // namespace

Json make_summary(const RunResult& result, const std::optional<HealthMetrics>& metrics) {
  Json json{{"seed", result.seed},
            {"status", result.status},
            {"steps", result.steps},
            {"updates", result.updates},
            {"episodes", result.episodes},
            {"train_seconds", result.train_seconds},
            {"checkpoint_seconds", result.checkpoint_seconds},
            {"eval_return", to_json_or_null(result.eval_return)},
            {"eval_interval", to_json_or_null(result.eval_interval)},
            {"eval_episodes", result.eval_episodes},
            {"random_return", to_json_or_null(result.random_return)},
            {"success_rate", to_json_or_null(result.success_rate)},
            {"warnings", result.warnings},
            {"policy_step", result.policy_step},
            {"recent_return", to_json_or_null(result.recent_return)},
            {"simd", kernels::get_simd_target()}};
  const auto& [gamma, head, n_step, is_from_population, capacity] = result.selected_options;
  json["selected_options"] = {{"gamma", gamma}, {"head", head}};
  if (n_step) json["selected_options"]["n_step"] = *n_step;
  if (capacity) json["selected_options"]["capacity"] = *capacity;
  if (const auto steps = result.horizon.steps) json["horizon_steps"] = *steps;
  if (const auto episodes = result.horizon.episodes) json["horizon_episodes"] = *episodes;
  if (result.grid) {
    json["greedy_steps"] = to_json_or_null(result.grid->greedy_steps);
    json["largest_value_error"] = result.grid->largest_value_error;
  }
  if (result.final_episodes) json.update(summarize_episodes(*result.final_episodes));
  if (result.task_score) json.update(Json::parse(result.task_score->summary_json));
  if (metrics) json["evidence"] = nlohmann::json(*metrics);
  return json;
}

Json read_summary(const std::filesystem::path& run_directory) {
  Json json =
      Json::parse(std::ifstream(run_directory / kSummaryFile), nullptr, /*allow_exceptions=*/false);
  return json.is_object() ? json : Json::object();
}

void write_summary(const RunResult& result, const std::optional<HealthMetrics>& metrics) {
  replace_file(result.run_directory / kSummaryFile, make_summary(result, metrics).dump(2) + "\n");
}

std::optional<Estimate> write_multi_seed_summary(const std::filesystem::path& run_directory,
                                                 const Options& options) {
  Json runs = Json::array();
  std::vector<double> returns;
  std::vector<double> random_returns;
  std::vector<double> baseline_returns;
  Json warnings = Json::array();
  for (int64_t seed = options.seed; seed < options.seed + options.seeds; ++seed) {
    Json run = read_summary(get_seed_directory(run_directory, seed));
    if (run.empty()) continue;
    if (run["eval_return"].is_number()) returns.push_back(run["eval_return"]);
    if (run["random_return"].is_number()) random_returns.push_back(run["random_return"]);
    if (run.value("baseline_return", Json()).is_number())
      baseline_returns.push_back(run["baseline_return"]);
    for (const Json& warning : run["warnings"])
      warnings.push_back(fmt::format("Seed {}: {}", seed, warning.get<std::string>()));
    runs.push_back(std::move(run));
  }
  Json json{{"seeds", runs.size()}};
  // An estimate from only the seeds that finished would have survivorship bias.
  std::optional<Estimate> estimate;
  if (std::ssize(returns) == options.seeds) {
    estimate = bootstrap_interquartile_mean(returns);
    json["eval_return"] = estimate->value;
    json["eval_return_interval"] = {estimate->low, estimate->high};
  }
  if (!random_returns.empty()) json["random_return"] = compute_mean(random_returns);
  if (!baseline_returns.empty()) json["baseline_return"] = compute_mean(baseline_returns);
  json["warnings"] = std::move(warnings);
  json["runs"] = std::move(runs);
  replace_file(run_directory / kSummaryFile, json.dump(2) + "\n");
  return estimate;
}

}  // namespace dqn
