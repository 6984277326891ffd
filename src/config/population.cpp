#include <algorithm>
#include <array>

#include "config/options.h"

namespace dqn {
namespace {

// Members are compared by periodic evaluation, and must all be able to learn from the same
// transitions, which rules out stored recurrent states and on-policy rollouts. Pretrained weights
// suit one member only.
bool supports_population(const Options& options) {
  return options.agent == "dqn" && options.eval_every > 0 && !has_own_score(options) &&
         options.data.empty() && options.recurrent == "none" && options.explorers == 0 &&
         options.init_from.empty();
}

// Long n-step returns suffer most from the transitions of older policies, so their learner samples
// only the latest.
void limit_to_recent_transitions(Options& member) {
  constexpr int64_t kRecentTransitions = 20'000;
  if (!member.capacity && std::max(member.envs, get_batch_size(member)) <= kRecentTransitions)
    member.capacity = kRecentTransitions;
}

}  // namespace

std::vector<Options> list_member_options(const Options& options) {
  // The first is the single learner. The second sees distant payoffs, and the third resolves small
  // differences between actions beside large rewards.
  constexpr double kLongGamma = 0.999;
  const std::array<std::pair<double, const char*>, 3> candidates{
      {{get_gamma(Options()), "scalar"},
       {options.history > 0 ? 1 : kLongGamma, "scalar"},
       {0.95, "gaussian"}}};
  // The gaussian head could not follow these options.
  const bool needs_scalar_head =
      options.loss != "huber" || options.huber_delta || !options.normalize_returns;
  std::vector<Options> members;
  for (const auto& [gamma, head] : candidates) {
    Options member = options;
    member.gamma = options.gamma.value_or(gamma);
    if (!options.gamma && gamma == kLongGamma) limit_to_recent_transitions(member);
    if (options.head == "auto") member.head = needs_scalar_head ? "scalar" : head;
    if (std::ranges::count(members, member) == 0) members.push_back(std::move(member));
    if (!supports_population(options)) break;
  }
  return members;
}

}  // namespace dqn
