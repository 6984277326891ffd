#include "tasks/offline/features.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/cholesky_inverse.h>
#include <ATen/ops/linalg_cholesky.h>
#include <ATen/ops/linalg_cholesky_ex.h>

#include <unordered_map>

namespace dqn {
namespace {

constexpr int64_t kRandomFeatureCount = 96;
constexpr int64_t kMaxHiddenFeatures = 128;
constexpr int64_t kMaxInputFeatures = 512;
constexpr double kIndicatorVariance = 0.5;  // with more, rare states make the cross-fit noisy

}  // namespace

Tensor embed_observations(QFunction& network, const Tensor& observations) {
  constexpr int64_t kChunkRows = 2048;
  Tensor weights;
  std::vector<Tensor> chunks;
  for (const Tensor& batch : observations.split(kChunkRows)) {
    const std::vector<LayerActivations> layers = network.compute_activations(batch);
    const Tensor inputs = layers.front().activations;
    if (!weights.defined()) {
      weights = make_host_tensor({inputs.size(1) + 1, kRandomFeatureCount});
      Random random(0, "features");
      std::generate_n(data(weights), weights.numel(), [&] { return random.normal(); });
      weights.slice(0, 1).div_(inputs.square().sum(1).mean().sqrt().clamp_min(1e-6));
    }
    std::vector<Tensor> blocks{weights[0].addmm(inputs, weights.slice(0, 1)).relu_()};
    if (inputs.size(1) <= kMaxInputFeatures) blocks.push_back(inputs);
    if (layers.size() > 2)
      blocks.push_back(layers[layers.size() - 2].activations.slice(1, 0, kMaxHiddenFeatures));
    chunks.push_back(at::cat(blocks, 1));
  }
  Tensor result = make_host_tensor({observations.size(0), 1 + chunks[0].size(1)}, at::kDouble);
  result.select(1, 0).fill_(1);
  const Tensor nonconstant = result.slice(1, 1);
  for (int64_t offset = 0; const Tensor& chunk : chunks) {
    nonconstant.narrow(0, offset, chunk.size(0)).copy_(chunk);
    offset += chunk.size(0);
  }
  nonconstant.sub_(nonconstant.mean(0));
  nonconstant.div_(nonconstant.norm().div_(std::sqrt(nonconstant.numel())).clamp_min(1e-30));
  return result;
}

StateFeatures::StateFeatures(QFunction& policy, const Tensor& observations, const Tensor& masks,
                             int64_t max_indicators) {
  const Tensor keys = masks.defined() ? at::cat({observations.flatten(1), masks}, 1) : observations;
  const size_t row_bytes = keys.nbytes() / keys.size(0);
  std::unordered_map<std::string_view, int64_t> state_indexes;
  std::vector<int64_t> first_rows;
  for (int64_t row = 0; row < observations.size(0); ++row) {
    const auto [entry, is_new] = state_indexes.try_emplace(
        {data<char>(keys) + row * row_bytes, row_bytes}, first_rows.size());
    if (is_new) first_rows.push_back(row);
    states.push_back(entry->second);
  }
  const Tensor rows = make_index_tensor(first_rows);
  features = embed_observations(policy, observations.index_select(0, rows));
  if (masks.defined()) features = at::cat({features, masks.index_select(0, rows)}, 1);
  if (features.size(0) > max_indicators || 2 * first_rows.size() > states.size()) return;
  // Ridge regression depends on features only through their inner products, so the Cholesky factor
  // of `kernel` replaces both the features and the state indicators.
  const Tensor kernel = features.slice(1, 1).mm(features.slice(1, 1).t());
  kernel.diagonal().add_(kIndicatorVariance);
  features = at::cat({features.slice(1, 0, 1), at::linalg_cholesky(kernel)}, 1).contiguous();
}

Tensor invert_gram(const Tensor& gram, double ridge) {
  const Tensor regularized = gram.clone();
  regularized.diagonal().add_(1e-9).slice(0, 1).add_(ridge);
  const auto [factor, status] = at::linalg_cholesky_ex(regularized);
  // With no samples, rounding can make `gram`, a difference of sums, indefinite.
  return status.item<int>() == 0 ? at::cholesky_inverse(factor) : gram.new_zeros(gram.sizes());
}

}  // namespace dqn
