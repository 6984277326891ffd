#pragma once

#include "env/batch.h"

// Multi-discrete actions. Up to kMaxNumberedActions combinations become plain actions, the last
// choice fastest, which is exact. Above that, each choice gets an output branch (ops/branches.h).
namespace dqn {

constexpr int64_t kMaxNumberedActions = 256;

// Wraps `batch` so that each combination is one action; returns it unchanged if there are too many.
std::unique_ptr<Batch> flatten_small_action_space(std::unique_ptr<Batch> batch);

std::vector<int64_t> get_branch_sizes(const Spec& spec);

int64_t get_env_mask_size(const Spec& spec);
// Converts the environment's mask to a mask over the network's outputs.
void write_output_mask(const Spec& spec, const uint8_t* env_mask, uint8_t* out);

inline int64_t get_env_action_size(const Spec& spec) {
  return std::max<int64_t>(std::ssize(spec.choices), 1);
}
// Convert between a Batch's action (output columns) and the environment's (one value per choice).
void write_env_action(const Spec& spec, std::span<const int64_t> action, std::span<int64_t> out);
std::vector<int64_t> to_env_action(const Spec& spec, std::span<const int64_t> action);
// Returns nullopt if `env_action` has the wrong size or a value out of range.
std::optional<std::vector<int64_t>> to_batch_action(const Spec& spec,
                                                    std::span<const int64_t> env_action);

// [spec.actions, choice count]: each numbered combination's indices in the environment's mask.
std::vector<int64_t> make_combination_table(const Spec& spec);

// Samples uniformly among the legal columns in the range. `mask` holds 0 and 1, or is null.
int64_t sample_legal_column(int64_t first_column, int64_t column_count, const uint8_t* mask,
                            Random& rng);
// Samples one column per branch. `mask` is read only if spec.masked.
void sample_random_action(const Spec& spec, const uint8_t* mask, Random& rng,
                          std::span<int64_t> out);

}  // namespace dqn
