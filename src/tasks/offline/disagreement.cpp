#include "tasks/offline/disagreement.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "tasks/offline/log_file.h"
#include "tasks/offline/policy_value.h"

namespace dqn {
namespace {

using Json = nlohmann::ordered_json;

constexpr size_t kMaxActionPairs = 12;
constexpr size_t kMaxListedColumns = 4;
constexpr size_t kBinCount = 12;

// Returns the `max_count` entries with the largest value at `key`, in descending order.
Json select_largest(Json::array_t entries, const char* key, size_t max_count) {
  std::ranges::stable_sort(entries, std::greater(),
                           [&](const Json& entry) { return entry[key].get<double>(); });
  entries.resize(std::min(entries.size(), max_count));
  return entries;
}

// Returns the disagreement rate per quantile bin of `column`, and a score for ranking columns.
Json bin_by_column(const EpisodeSample& sample, std::span<const int64_t> actions,
                   std::span<const int64_t> indexes, size_t column) {
  const Field& field = sample.log->spec.fields[column];
  std::vector<std::pair<float, bool>> entries;
  for (const int64_t index : indexes) {
    const std::byte* observation = sample.log->observation(sample.positions[index].row);
    entries.emplace_back(reinterpret_cast<const float*>(observation)[column],
                         sample.get_action(index) != actions[index]);
  }
  std::ranges::sort(entries);
  Json json{{"name", field.name}, {"merit", 0.0}};
  const auto format_value = [&](float value) {
    return field.labels.empty() ? Json(value) : Json(field.labels[static_cast<size_t>(value)]);
  };
  const int64_t target_size = field.categories == 0 ? entries.size() / kBinCount : 1;
  for (auto begin = entries.begin(); begin != entries.end();) {
    const int64_t min_size = std::clamp<int64_t>(target_size, 1, entries.end() - begin);
    const auto end =
        std::upper_bound(begin, entries.end(), std::pair(begin[min_size - 1].first, true));
    const double mismatch_count =
        std::count_if(begin, end, [](auto entry) { return entry.second; });
    const double fraction = mismatch_count / static_cast<double>(end - begin);
    json["bands"].push_back({{"from", format_value(begin->first)},
                             {"to", format_value(end[-1].first)},
                             {"rows", end - begin},
                             {"share", fraction}});
    json["merit"] = json["merit"].get<double>() + mismatch_count * fraction;
    begin = end;
  }
  return json;
}

}  // namespace

Json summarize_disagreement(const EpisodeSample& sample, std::span<const int64_t> actions) {
  const Spec& spec = sample.log->spec;
  std::vector<int64_t> indexes;
  constexpr std::array kBinEdges{kMinCoverage, 0.1, 0.5};
  std::array<int64_t, kBinEdges.size() + 1> coverage_histogram{};
  std::map<std::pair<int64_t, int64_t>, int64_t> pair_counts;  // by (logged action, policy action)
  for (int64_t index = 0; index < sample.size(); ++index) {
    if (std::isnan(sample.get_reward(index))) continue;
    indexes.push_back(index);
    const int64_t logged_action = sample.get_action(index);
    if (logged_action != actions[index]) ++pair_counts[{logged_action, actions[index]}];
    const double coverage = sample.get_coverage(index, actions[index]);
    ++coverage_histogram[std::ranges::upper_bound(kBinEdges, coverage) - kBinEdges.begin()];
  }
  int64_t mismatch_count = 0;
  Json::array_t action_pairs;
  for (const auto& [pair, count] : pair_counts) {
    mismatch_count += count;
    action_pairs.push_back({{"logged", format_action(spec, {&pair.first, 1})},
                            {"chosen", format_action(spec, {&pair.second, 1})},
                            {"rows", count}});
  }
  Json::array_t columns;
  for (size_t column = 0; column < spec.fields.size(); ++column)
    columns.push_back(bin_by_column(sample, actions, indexes, column));
  return {{"rows", indexes.size()},
          {"differing", mismatch_count},
          {"swaps", select_largest(std::move(action_pairs), "rows", kMaxActionPairs)},
          {"columns", select_largest(std::move(columns), "merit", kMaxListedColumns)},
          {"coverage", coverage_histogram}};
}

}  // namespace dqn
