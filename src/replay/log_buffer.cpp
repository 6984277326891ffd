#include "replay/log_buffer.h"

#include <crc32c/crc32c.h>
#include <fmt/format.h>

#include <algorithm>

namespace dqn {
namespace {

ReplayConfig make_log_config(ReplayConfig config, const LogSubset& subset) {
  config.seed = derive_seed(config.seed, "log");
  config.env_count = 1;
  config.capacity = subset.transition_count();
  config.is_prioritized = false;
  return config;
}

Spec remove_goals(Spec spec) {
  spec.goals.reset();
  return spec;
}

}  // namespace

LogBuffer::LogBuffer(const LogSubset& subset, const Spec& spec, const ReplayConfig& config)
    : buffer_(remove_goals(spec), make_log_config(config, subset)) {
  buffer_.set_n_step(config.n_step.value_or(1));  // the later actions were another policy's
  const Log& log = *subset.log;
  const int64_t frame_bytes = log.spec.observation_bytes();
  const int64_t branch_count = spec.branch_count();
  const auto extend_checksum = [&](const void* start, size_t size) {
    checksum_ = crc32c::Extend(checksum_, static_cast<const uint8_t*>(start), size);
  };
  // The ring reads only the newest frame of a stack.
  const auto copy_row = [&](int64_t row, Observation out) {
    std::copy_n(log.observation(row), frame_bytes, out.bytes.end() - frame_bytes);
    for (size_t action = 0; action < out.mask.size(); ++action)
      out.mask[action] = log.masks.empty() ? 1 : log.masks[row * spec.actions + action];
  };
  Step step(spec, 1);
  const std::vector<float> zero_state(config.batch.state_size);
  for (const Log::Episode& episode : subset.episodes) {
    const int64_t first_row = episode.first_row;
    const int64_t end_row = first_row + episode.transition_count();
    if (end_row == first_row) continue;
    extend_checksum(log.observation(first_row), episode.row_count * frame_bytes);
    extend_checksum(&log.actions[first_row * branch_count],
                    episode.row_count * branch_count * sizeof(int64_t));
    extend_checksum(&log.rewards[first_row], episode.transition_count() * sizeof(double));
    copy_row(first_row, step.next[0]);
    buffer_.start(step.next);
    for (int64_t row = first_row; row < end_row; ++row) {
      const bool is_last = row + 1 == end_row;
      Outcome& outcome = step.outcomes[0];
      outcome = {log.rewards[row], is_last && episode.terminated, is_last && !episode.terminated};
      outcome.skipped =
          !subset.ratings.empty() && subset.ratings[buffer_.size()] == ActionRating::kInconclusive;
      copy_row(outcome.terminated ? row : row + 1, (is_last ? step.last : step.next)[0]);
      buffer_.add(std::span(&log.actions[row * branch_count], branch_count), step,
                  zero_state.data());
    }
  }
}

double LogBuffer::estimate_bytes(const LogSubset& subset, const Spec& spec,
                                 const ReplayConfig& config) {
  return ReplayBuffer::estimate_bytes(remove_goals(spec), make_log_config(config, subset));
}

void LogBuffer::visit(StateVisitor& state) {
  const uint64_t expected = checksum_;
  state.value("fingerprint", checksum_);
  if (const uint64_t stored = std::exchange(checksum_, expected); stored != expected) {
    throw std::runtime_error(
        fmt::format("it was trained on other data: checksum {:08x}, but the file has {:08x}",
                    stored, expected));
  }
  buffer_.visit_rng(state);
}

}  // namespace dqn
