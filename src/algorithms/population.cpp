#include "algorithms/population.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/thread_pool.h"
#include "env/env_runner.h"
#include "net/layout.h"

namespace dqn {
namespace {

// The population's own buffer only stores transitions.
ReplayConfig make_writer_config(ReplayConfig config) {
  config.is_prioritized = false;
  config.batch.size = 1;
  return config;
}

// Long horizons learn late, so no member is dropped before the first of these fractions of the run.
constexpr std::array kDropProgress{0.4, 0.6};
// The weight of a member's earlier evaluations in their moving average.
constexpr double kScoreDecay = 0.6;
// A learner suffers from the data of worse ones, so a sole leader's turn is this many episodes.
constexpr int64_t kLeaderEpisodeCount = 6;
// A softmax head has a row of weights for each atom of each action.
constexpr int64_t kMaxSoftmaxActions = 16;

// Keeps the time of a run within about twice that of one learner. On images one learner already
// fills the cores, so the member with the longest horizon is left out.
bool fits_time_budget(const Config& member, const Config& first, const Spec& spec) {
  const NetworkConfig& network = member.learner.network;
  if (network.head.kind != first.learner.network.head.kind && spec.actions > kMaxSoftmaxActions)
    return false;
  return member.replay.gamma <= first.replay.gamma || Layout(network, spec).images.empty();
}

}  // namespace

PopulationAgent::PopulationAgent(const AgentContext& context, MemberFactory make_member)
    : context_(context), buffer_(context.spec, make_writer_config(context.config.replay)) {
  for (const Config& config : context.config.members) {
    Member& member = members_.emplace_back();
    if (!fits_time_budget(config, context.config.members.front(), context.spec)) continue;
    member.agent = make_member(
        {context.backend, config, context.spec, context.ranks, {}, context.accelerator, &buffer_});
    member.is_active = 1;
  }
  collect_active_agents();
  initial_member_count_ = std::ssize(active_agents_);
}

void PopulationAgent::collect_active_agents() {
  active_agents_.clear();
  for (const Member& member : members_) {
    if (member.is_active != 0) active_agents_.push_back(member.agent.get());
  }
}

std::vector<int64_t> PopulationAgent::list_members() const {
  std::vector<int64_t> indices;
  for (int64_t index = 0; index < std::ssize(members_); ++index) {
    if (members_[index].is_active != 0) indices.push_back(index);
  }
  std::ranges::stable_sort(indices, std::greater(),
                           [&](int64_t i) { return members_[i].get_score(); });
  return indices;
}

void PopulationAgent::on_evaluation(std::span<const double> scores, double progress) {
  std::vector<int64_t> ranking = list_members();
  for (size_t i = 0; i < ranking.size(); ++i) {
    Member& member = members_[ranking[i]];
    member.mean_score = kScoreDecay * member.mean_score + (1 - kScoreDecay) * scores[i];
    member.max_score = std::max(member.max_score, scores[i]);
  }
  ranking = list_members();
  const int64_t drop_count =
      std::ranges::count_if(kDropProgress, [&](double threshold) { return progress >= threshold; });
  for (size_t i = std::max<int64_t>(initial_member_count_ - drop_count, 1); i < ranking.size(); ++i)
    members_[ranking[i]].is_active = 0;
  collect_active_agents();
  if (members_[acting_index_].is_active == 0) start_next_turn();
}

// Counts episodes that have ended in any environment, and passes the turn on when it is over.
void PopulationAgent::count_episodes(int64_t count) {
  const auto scores_at_least_as_high = [&](const Member& member) {
    return member.is_active != 0 && member.get_score() >= members_[acting_index_].get_score();
  };
  const bool is_sole_leader = std::ranges::count_if(members_, scores_at_least_as_high) == 1;
  turn_episode_count_ += count;
  if (turn_episode_count_ >=
      (is_sole_leader ? kLeaderEpisodeCount : 1) * buffer_.ring().env_count())
    start_next_turn();
}

void PopulationAgent::start_next_turn() {
  turn_episode_count_ = 0;
  do {
    acting_index_ = (acting_index_ + 1) % std::ssize(members_);
  } while (members_[acting_index_].is_active == 0);
}

void PopulationAgent::start_episodes(const Observations& first) {
  buffer_.start(first);
  for (Agent* agent : active_agents_) agent->start_episodes(first);
  if (std::exchange(is_mid_episode_, 0) != 0) count_episodes(buffer_.ring().env_count());
}

void PopulationAgent::observe(std::span<const int64_t> actions, const Tensor& states,
                              const Step& step, StepRange steps) {
  buffer_.add(actions, step);
  for (Agent* agent : active_agents_) agent->observe(actions, states, step, steps);
  int64_t ended_count = 0;
  for (int64_t env = 0; env < std::ssize(step.outcomes); ++env)
    ended_count += step.has_ended(env) ? 1 : 0;
  is_mid_episode_ = ended_count == 0 ? 1 : 0;
  if (ended_count > 0) count_episodes(ended_count);
}

void PopulationAgent::relabel_goals(EnvRunner& environments) {
  if (buffer_.hindsight() != nullptr)
    buffer_.relabel(std::bind_front(&EnvRunner::compute_goal_rewards, &environments));
}

void PopulationAgent::update(double learning_rate, double progress) {
  const auto update_members = [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) active_agents_[i]->update(learning_rate, progress);
  };
  // Collective calls, a device's queue and hindsight's random stream all need one order.
  const bool are_independent = context_.ranks.size() == 1 && context_.accelerator == nullptr &&
                               buffer_.hindsight() == nullptr;
  ThreadPool* const pool = context_.backend.thread_pool;
  are_independent&& pool != nullptr ? pool->parallel_for(std::ssize(active_agents_), update_members)
                                    : update_members(0, std::ssize(active_agents_));
}

// The losses of different heads do not add up, so this is the first member's, unless one diverged.
UpdateResult PopulationAgent::collect_results() {
  std::optional<UpdateResult> reported;
  for (Agent* agent : active_agents_) {
    const UpdateResult result = agent->collect_results();
    if (!reported || !std::isfinite(result.loss + result.gradient_norm)) reported = result;
  }
  return reported.value_or(UpdateResult());
}

void PopulationAgent::end_step(StepRange steps) {
  for (Agent* agent : active_agents_) agent->end_step(steps);
}

void PopulationAgent::visit(StateVisitor& state) {
  state.visit_component("replay", buffer_);
  const auto population_scope = state.enter_scope("population");
  state.visit_indices("acting_index", {&acting_index_, 1}, 0, std::ssize(members_));
  state.visit_count("is_mid_episode", is_mid_episode_);
  state.visit_count("turn_episodes", turn_episode_count_);
  for (int64_t index = 0; Member& member : members_) {
    const auto member_scope = state.enter_scope(std::to_string(index++));
    state.visit_indices("is_active", {&member.is_active, 1}, 0, member.agent ? 2 : 1);
    state.value("mean_score", member.mean_score);
    state.value("max_score", member.max_score);
    if (member.is_active != 0) member.agent->visit(state);
  }
  state.require(members_[acting_index_].is_active != 0, "acting_index");
  collect_active_agents();
}

}  // namespace dqn
