#pragma once

#include "net/heads/head.h"
#include "ops/branches.h"
#include "replay/transitions.h"

// Rules that select the bootstrap action at the next observation. Q-values are [batch, actions].
namespace dqn {

// Q-learning (Watkins, 1989): a' = the legal action with the largest Q(s', a').
Bootstrap compute_greedy_bootstrap(const ActionBranches& branches, const Transitions& batch,
                                   const Tensor& next_q);

// Munchausen DQN (Vieillard, Pietquin and Geist, 2020). With pi = softmax(Q / temperature) and
// log_pi = temperature * log(pi),
//   target = r + alpha * max(log_pi(a | s), -clip) + discount * E_pi[Q(s', a') - log_pi(a' | s')]
struct MunchausenParameters {
  double alpha = 0;
  double temperature = 0;
  double clip = 1;
};
Bootstrap compute_munchausen_bootstrap(const ActionBranches& branches,
                                       const MunchausenParameters& parameters,
                                       const Transitions& batch, const Tensor& q,
                                       const Tensor& mask, const Tensor& next_q);

}  // namespace dqn
