#pragma once

#include "env/input_names.h"
#include "eval/decision_sample.h"

namespace dqn {

// A small decision tree that imitates a policy. As in VIPER (Bastani and others, 2018), a mistake
// counts by the Q-value that it loses. It is grown beyond kMaxLeaves and then pruned, since a split
// may pay only together with later ones. Each leaf ranks all actions, so that it can obey a mask.
class PolicyTree final : public QFunction {
 public:
  static constexpr int64_t kMaxLeaves = 8;

  // A test on one input: its value is one of `codes` or, without any, at most `threshold`.
  struct Split {
    int64_t input_index = 0;
    float threshold = 0;
    std::vector<float> codes;  // ascending

    [[nodiscard]] bool is_satisfied(float value) const;
  };
  struct Node {
    std::vector<double> advantages;  // of each action, summed over the node's rows
    std::vector<int64_t> rows;
    std::optional<Split> split;  // empty for a leaf
    int64_t first_child = 0;     // for the rows that satisfy `split`; the other child follows it
  };

  // `observations` are [rows, Spec::observation_size()], and `values` are Decisions::compute_values
  // for them. Splits use the `inputs` at `input_indices`.
  PolicyTree(const Spec& spec, std::vector<NamedInput> inputs,
             std::span<const int64_t> input_indices, const Tensor& observations,
             const Tensor& values);

  [[nodiscard]] const std::vector<Node>& nodes() const { return nodes_; }  // the root first
  [[nodiscard]] int64_t count_leaves() const { return leaf_count_; }
  // The best column of each branch.
  [[nodiscard]] std::vector<int64_t> select_action(std::span<const double> advantages) const;

  Tensor compute_normalized_values(const Tensor& observations, Random* noise,
                                   RecurrentState* recurrent_state) override;
  [[nodiscard]] std::vector<NamedTensor> get_named_tensors() const override { return {}; }

 private:
  struct ScoredSplit {
    double score = 0;
    Split split;
  };

  void grow(std::span<const int64_t> input_indices);
  void prune();
  [[nodiscard]] float get_value(int64_t row, int64_t input_index) const;
  [[nodiscard]] Node make_node(std::vector<int64_t> rows) const;
  [[nodiscard]] double sum_advantages(std::span<const double> advantages,
                                      std::span<const int64_t> action) const;
  [[nodiscard]] double compute_gain(const Node& node, std::span<const double> first_part) const;
  [[nodiscard]] double score_split(const Node& node, std::span<const int64_t> node_action,
                                   std::span<const double> first_part,
                                   size_t first_row_count) const;
  [[nodiscard]] ScoredSplit find_threshold_split(const Node& node, int64_t input_index) const;
  [[nodiscard]] ScoredSplit find_category_split(const Node& node, int64_t input_index) const;
  // The node's rows that have each value of the input.
  [[nodiscard]] std::vector<std::pair<float, std::vector<int64_t>>> group_rows(
      const Node& node, int64_t input_index) const;
  void accumulate_rows(std::span<const int64_t> rows, std::span<double> sums) const;

  Spec spec_;
  std::vector<int64_t> branch_sizes_;
  std::vector<NamedInput> inputs_;
  Tensor observations_;
  Tensor advantages_;  // [rows, actions]
  std::vector<Node> nodes_;
  int64_t leaf_count_ = 1;
};

}  // namespace dqn
