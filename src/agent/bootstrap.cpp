#include "agent/bootstrap.h"

#include "ops/rows.h"

namespace dqn {

Bootstrap compute_greedy_bootstrap(const ActionBranches& branches, const Transitions& batch,
                                   const Tensor& next_q) {
  return {.reward = batch.reward,
          .discount = batch.discount,
          .action = branches.argmax(next_q, batch.next_mask),
          .is_branched = branches.branch_count() > 1};
}

Bootstrap compute_munchausen_bootstrap(const ActionBranches& branches,
                                       const MunchausenParameters& parameters,
                                       const Transitions& batch, const Tensor& q,
                                       const Tensor& mask, const Tensor& next_q) {
  const Backend& backend = branches.backend();
  const SoftmaxPolicy pi = branches.softmax(q, mask, parameters.temperature);
  const Tensor neg_log_pi_a = select_group(backend, pi.neg_log_pi, batch.action, 1);
  const Tensor munchausen_reward =
      add_clamped(backend, batch.reward, neg_log_pi_a, -parameters.alpha, parameters.clip);
  const SoftmaxPolicy next_pi = branches.softmax(next_q, batch.next_mask, parameters.temperature);
  const Tensor next_entropy = sum_weighted_groups(backend, next_pi.neg_log_pi, next_pi.probs, 1);
  return {.reward = scale_rows(backend, next_entropy, batch.discount, munchausen_reward),
          .discount = batch.discount,
          .policy = next_pi.probs,
          .is_branched = branches.branch_count() > 1};
}

}  // namespace dqn
