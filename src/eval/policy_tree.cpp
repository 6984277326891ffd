#include "eval/policy_tree.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "env/choices.h"
#include "net/observations.h"

namespace dqn {
namespace {

// A split must recover this fraction of the Q-value that the root alone loses.
constexpr double kMinRelativeGain = 0.01;
constexpr int64_t kMaxGrownLeaves = 24;
constexpr size_t kMaxSeedCategories = 32;

// Each value minus the best of its branch. A leaf replaces an illegal action by its next one, so
// that counts as an average legal action.
Tensor compute_advantages(const Tensor& values, std::span<const int64_t> branch_sizes) {
  std::vector<Tensor> branches =
      values.split_with_sizes({branch_sizes.data(), branch_sizes.size()}, 1);
  for (Tensor& branch : branches) {
    const Tensor is_legal = branch.isfinite();
    const Tensor gaps = branch.sub(branch.amax(1, /*keepdim=*/true)).where(is_legal, 0);
    branch =
        gaps.where(is_legal, gaps.sum(1, /*keepdim=*/true).div(is_legal.sum(1, /*keepdim=*/true)));
  }
  return at::cat(branches, 1).contiguous();
}

// The number in [low, high) that is nearest to their middle among those with the fewest digits.
float choose_round_threshold(float low, float high) {
  const double middle = std::midpoint<double>(low, high);
  for (double unit = std::pow(10, std::ceil(std::log10(double{high} - low)));; unit /= 10) {
    for (const double multiple : {std::round(middle / unit), std::floor(middle / unit)}) {
      const auto threshold = static_cast<float>(multiple * unit);
      if (threshold >= low && threshold < high) return threshold + 0;  // never -0
    }
    if (unit < (double{high} - low) / 100) return low;
  }
}

}  // namespace

bool PolicyTree::Split::is_satisfied(float value) const {
  return codes.empty() ? value <= threshold : std::ranges::binary_search(codes, value);
}

PolicyTree::PolicyTree(const Spec& spec, std::vector<NamedInput> inputs,
                       std::span<const int64_t> input_indices, const Tensor& observations,
                       const Tensor& values)
    : spec_(spec),
      branch_sizes_(get_branch_sizes(spec)),
      inputs_(std::move(inputs)),
      observations_(observations),
      advantages_(compute_advantages(values, branch_sizes_)) {
  grow(input_indices);
  prune();
}

void PolicyTree::grow(std::span<const int64_t> input_indices) {
  std::vector<int64_t> all_rows(observations_.size(0));
  std::iota(all_rows.begin(), all_rows.end(), 0);
  std::vector<ScoredSplit> best_splits;  // of each node; the score is 0 once it has been split
  const auto add_node = [&](std::vector<int64_t> rows) {
    const Node& node = nodes_.emplace_back(make_node(std::move(rows)));
    ScoredSplit& best = best_splits.emplace_back();
    for (const int64_t index : input_indices) {
      ScoredSplit candidate = inputs_[index].is_categorical ? find_category_split(node, index)
                                                            : find_threshold_split(node, index);
      if (candidate.score > best.score) best = std::move(candidate);
    }
  };
  add_node(all_rows);
  for (; leaf_count_ < kMaxGrownLeaves; ++leaf_count_) {
    const auto best = std::ranges::max_element(best_splits, {}, &ScoredSplit::score);
    if (best->score <= 0) break;
    Node& node = nodes_[best - best_splits.begin()];
    const Split& split = node.split.emplace(std::exchange(*best, {}).split);
    node.first_child = std::ssize(nodes_);
    std::array<std::vector<int64_t>, 2> parts;
    for (const int64_t row : node.rows)
      parts[split.is_satisfied(get_value(row, split.input_index)) ? 0 : 1].push_back(row);
    for (std::vector<int64_t>& part : parts) add_node(std::move(part));
  }
}

// Repeatedly merges the pair of leaves whose split gains least.
void PolicyTree::prune() {
  const double root_loss =
      -sum_advantages(nodes_[0].advantages, select_action(nodes_[0].advantages));
  for (; leaf_count_ > 1; --leaf_count_) {
    Node* weakest = nodes_.data();
    double min_gain = INFINITY;
    for (Node& node : nodes_) {
      if (!node.split || nodes_[node.first_child].split || nodes_[node.first_child + 1].split)
        continue;
      if (const double gain = compute_gain(node, nodes_[node.first_child].advantages);
          gain < min_gain)
        std::tie(weakest, min_gain) = std::pair(&node, gain);
    }
    if (leaf_count_ <= kMaxLeaves && min_gain > kMinRelativeGain * root_loss) return;
    weakest->split.reset();
  }
}

float PolicyTree::get_value(int64_t row, int64_t input_index) const {
  return data(observations_)[row * observations_.size(1) + inputs_[input_index].offset];
}

void PolicyTree::accumulate_rows(std::span<const int64_t> rows, std::span<double> sums) const {
  for (const int64_t row : rows) {
    const float* const advantages = data(advantages_) + row * spec_.actions;
    for (size_t column = 0; column < sums.size(); ++column) sums[column] += advantages[column];
  }
}

PolicyTree::Node PolicyTree::make_node(std::vector<int64_t> rows) const {
  Node node{std::vector<double>(spec_.actions), std::move(rows)};
  accumulate_rows(node.rows, node.advantages);
  return node;
}

std::vector<int64_t> PolicyTree::select_action(std::span<const double> advantages) const {
  std::vector<int64_t> action;
  for (auto first = advantages.begin(); const int64_t size : branch_sizes_) {
    action.push_back(std::max_element(first, first + size) - advantages.begin());
    first += size;
  }
  return action;
}

double PolicyTree::sum_advantages(std::span<const double> advantages,
                                  std::span<const int64_t> action) const {
  double sum = 0;
  for (const int64_t column : action) sum += advantages[column];
  return sum;
}

// The Q-value recovered if the rows that sum to `first_part`, and the rest, each get an action.
double PolicyTree::compute_gain(const Node& node, std::span<const double> first_part) const {
  double gain = 0;
  for (int64_t column = 0; const int64_t size : branch_sizes_) {
    std::array<double, 3> maxima{-INFINITY, -INFINITY, -INFINITY};
    for (const int64_t end = column + size; column < end; ++column) {
      maxima = {std::max(maxima[0], first_part[column]),
                std::max(maxima[1], node.advantages[column] - first_part[column]),
                std::max(maxima[2], node.advantages[column])};
    }
    gain += maxima[0] + maxima[1] - maxima[2];
  }
  return gain;
}

// Besides its gain, a split earns credit for concentrating the loss of the node's action in one
// part, where a later split can recover it.
double PolicyTree::score_split(const Node& node, std::span<const int64_t> node_action,
                               std::span<const double> first_part, size_t first_row_count) const {
  constexpr double kConcentrationWeight = 0.25;
  const double row_fraction =
      static_cast<double>(first_row_count) / static_cast<double>(node.rows.size());
  const double excess_loss = sum_advantages(first_part, node_action) -
                             row_fraction * sum_advantages(node.advantages, node_action);
  return compute_gain(node, first_part) + kConcentrationWeight * std::abs(excess_loss);
}

std::vector<std::pair<float, std::vector<int64_t>>> PolicyTree::group_rows(
    const Node& node, int64_t input_index) const {
  std::map<float, std::vector<int64_t>> groups;
  for (const int64_t row : node.rows) groups[get_value(row, input_index)].push_back(row);
  return {std::make_move_iterator(groups.begin()), std::make_move_iterator(groups.end())};
}

PolicyTree::ScoredSplit PolicyTree::find_threshold_split(const Node& node,
                                                         int64_t input_index) const {
  const auto groups = group_rows(node, input_index);
  std::vector<double> prefix_sums(spec_.actions);
  const std::vector<int64_t> node_action = select_action(node.advantages);
  double best_score = 0;
  size_t best_index = 0;
  for (size_t i = 1, row_count = 0; i < groups.size(); ++i) {
    accumulate_rows(groups[i - 1].second, prefix_sums);
    row_count += groups[i - 1].second.size();
    if (const double score = score_split(node, node_action, prefix_sums, row_count);
        score > best_score)
      std::tie(best_score, best_index) = std::pair(score, i);
  }
  if (best_index == 0) return {};
  return {best_score,
          {input_index,
           choose_round_threshold(groups[best_index - 1].first, groups[best_index].first)}};
}

// Codes have no order. Each of the commonest proposes its own best action, and the set of the codes
// that prefer that one to the node's.
PolicyTree::ScoredSplit PolicyTree::find_category_split(const Node& node,
                                                        int64_t input_index) const {
  std::vector<std::pair<float, Node>> categories;
  for (auto& [code, rows] : group_rows(node, input_index))
    categories.emplace_back(code, make_node(std::move(rows)));
  std::ranges::stable_sort(categories, std::greater(),
                           [](const auto& category) { return category.second.rows.size(); });
  const std::vector<int64_t> node_action = select_action(node.advantages);
  ScoredSplit best;
  size_t seed_count = 0;
  for (const auto& seed : categories) {
    const std::vector<int64_t> action = select_action(seed.second.advantages);
    if (action == node_action) continue;
    if (++seed_count > kMaxSeedCategories) break;
    Split split{input_index};
    std::vector<double> sums(spec_.actions);
    size_t row_count = 0;
    for (const auto& [code, category] : categories) {
      if (sum_advantages(category.advantages, action) <=
          sum_advantages(category.advantages, node_action))
        continue;
      split.codes.push_back(code);
      row_count += category.rows.size();
      std::ranges::transform(sums, category.advantages, sums.begin(), std::plus());
    }
    std::ranges::sort(split.codes);
    const double score = score_split(node, node_action, sums, row_count);
    if (!split.codes.empty() && score > best.score) best = {score, std::move(split)};
  }
  return best;
}

Tensor PolicyTree::compute_normalized_values(const Tensor& observations, Random* /*noise*/,
                                             RecurrentState* /*recurrent_state*/) {
  const Tensor rows = convert_to_float(observations, spec_).contiguous();
  Tensor values = make_host_tensor({rows.size(0), spec_.actions});
  for (int64_t row = 0; row < rows.size(0); ++row) {
    const float* const observation = data(rows) + row * spec_.observation_size();
    const Node* node = nodes_.data();
    while (const auto& split = node->split) {
      const bool is_satisfied =
          split->is_satisfied(observation[inputs_[split->input_index].offset]);
      node = &nodes_[node->first_child + (is_satisfied ? 0 : 1)];
    }
    std::ranges::copy(node->advantages, data(values) + row * spec_.actions);
  }
  return values;
}

}  // namespace dqn
