#pragma once

#include "env/choices.h"
#include "eval/history_gain.h"
#include "net/q_function.h"
#include "replay/ring_buffer.h"

namespace dqn {

// Samples transitions from a ring buffer of unstacked frames, with their histories and their
// one-step TD errors under a policy that has no recurrent state.
class HistorySampler {
 public:
  HistorySampler(const RingBuffer& ring, const Spec& spec) : ring_(ring), spec_(spec) {
    select_rows();
    if (!rows_.empty()) initialize_projection();
  }

  [[nodiscard]] HistorySample make_sample(QFunction& policy, double gamma) const {
    HistorySample sample;
    if (rows_.empty()) return sample;
    for (const Row& row : rows_) sample.episodes.push_back(row.episode);
    sample.observations = read_observations(0);
    append_actions(0, sample.action_features);
    append_values(policy, gamma, sample);

    Column step_indices;
    for (const Row& row : rows_) step_indices.push_back(static_cast<float>(row.step_index));
    for (const int64_t length : {1, 2, 4, 8}) {
      std::vector<Column> columns;
      if (length == 1) columns.push_back(step_indices);
      for (int64_t lag = length / 2 + 1; lag <= length; ++lag) {
        append_actions(lag, columns);
        // Axis-aligned splits can use a velocity only if it is given as a difference.
        for (size_t i = 0; Column& earlier : read_observations(lag)) {
          std::ranges::transform(sample.observations[i++], earlier, earlier.begin(), std::minus());
          columns.push_back(std::move(earlier));
        }
      }
      sample.history_groups.push_back({length, std::move(columns)});
    }
    sample.history_groups.push_back({0, read_observations(ring_.size())});
    return sample;
  }

 private:
  static constexpr int64_t kMaxRows = 16'384;
  static constexpr double kMaxSamplingRate = 0.25;
  static constexpr int64_t kMaxProjectedSize = 16;

  struct Row {
    int64_t slot, episode, step_index;
  };
  struct Element {
    int64_t byte_offset;
    bool is_byte;
    float weight;

    [[nodiscard]] float read_value(const std::byte* frame) const {
      return is_byte ? static_cast<float>(frame[byte_offset])
                     : *reinterpret_cast<const float*>(frame + byte_offset);
    }
  };

  // Skips each environment's oldest episode, whose start may have been evicted.
  void select_rows() {
    const double rate = std::min(kMaxSamplingRate, kMaxRows / static_cast<double>(ring_.size()));
    Random rng(0, "history");
    std::vector<Row> positions(ring_.env_count());  // episode 0 until an episode has ended
    int64_t episode_count = 0;
    for (int64_t age = ring_.size() - 1; age >= 0; --age) {
      const int64_t slot = ring_.get_slot_by_age(age);
      Row& position = positions[slot % ring_.env_count()];
      position.slot = slot;
      if (position.episode > 0 && !ring_.is_skipped(slot) && rng.uniform() < rate)
        rows_.push_back(position);
      ++position.step_index;
      if (ring_.ends_episode(slot)) position = {slot, ++episode_count, 0};
    }
  }

  // A count sketch: element i is added to feature i % kMaxProjectedSize with a random weight, which
  // keeps sparse observations distinct. Bytes are divided by 255, and floats by their range.
  void initialize_projection() {
    Random rng(0, "projection");
    const auto add_elements = [&](int64_t byte_offset, int64_t count, bool is_byte) {
      for (int64_t i = 0; i < count; ++i) {
        Element element{byte_offset + i * (is_byte ? 1 : 4), is_byte, 1};
        Range range;
        for (size_t row = 0; !is_byte && row < rows_.size(); row += rows_.size() / 256 + 1)
          range.include(element.read_value(ring_.get_frame(rows_[row].slot)));
        const double scale = is_byte ? 255 : range.width() > 0 ? range.width() : 1;
        element.weight =
            static_cast<float>((rng.uniform() < 0.5 ? -1 : 1) * rng.uniform(0.5, 1.5) / scale);
        elements_.push_back(element);
      }
    };
    if (spec_.type != ObservationType::mixed)
      return add_elements(0, spec_.observation_size(), spec_.type == ObservationType::uint8);
    for (int64_t byte_offset = 0; const Field& field : spec_.fields) {
      add_elements(byte_offset, field.shape.empty() ? field.size : count_elements(field.shape),
                   field.bytes);
      byte_offset += field.byte_size();
    }
  }

  // The slot `lag` steps before `row`, or the first of its episode if that is later.
  [[nodiscard]] int64_t get_earlier_slot(const Row& row, int64_t lag) const {
    const int64_t slot = row.slot - std::min(lag, row.step_index) * ring_.env_count();
    return slot < 0 ? slot + ring_.slot_count() : slot;
  }

  [[nodiscard]] std::vector<Column> read_observations(int64_t lag) const {
    std::vector columns(std::min(std::ssize(elements_), kMaxProjectedSize), Column(rows_.size()));
    for (size_t row = 0; row < rows_.size(); ++row) {
      const std::byte* const frame = ring_.get_frame(get_earlier_slot(rows_[row], lag));
      std::array<float, kMaxProjectedSize> sums{};
      for (size_t i = 0; i < elements_.size(); ++i)
        sums[i % kMaxProjectedSize] += elements_[i].weight * elements_[i].read_value(frame);
      for (size_t i = 0; i < columns.size(); ++i) columns[i][row] = sums[i];
    }
    return columns;
  }

  // An action from before the episode is -1.
  void append_actions(int64_t lag, std::vector<Column>& columns) const {
    for (int64_t branch = 0; branch < spec_.branch_count(); ++branch) {
      Column& column = columns.emplace_back();
      for (const Row& row : rows_) {
        const int64_t action = ring_.action(get_earlier_slot(row, lag))[branch];
        column.push_back(static_cast<float>(lag > row.step_index ? -1 : action));
      }
    }
  }

  // Fills the TD errors, and appends the state value and the Q-value to the features. All are
  // normalized, since a large offset would round away their differences.
  void append_values(QFunction& policy, double gamma, HistorySample& sample) const {
    const int64_t batch_size = std::clamp<int64_t>((1 << 20) / spec_.observation_bytes(), 1, 256);
    const std::vector<int64_t> branch_sizes = get_branch_sizes(spec_);
    const auto branch_count = static_cast<double>(branch_sizes.size());
    const ValueNormalization& normalization = policy.value_normalization();
    Frames frames(spec_, 2 * batch_size);  // each observation, followed by the next one
    Column& state_values = sample.observations.emplace_back();
    Column& q_values = sample.action_features.emplace_back();
    for (int64_t first = 0; first < std::ssize(rows_); first += batch_size) {
      const int64_t count = std::min(batch_size, std::ssize(rows_) - first);
      for (int64_t i = 0; i < count; ++i) {
        ring_.copy_observation(rows_[first + i].slot, frames, 2 * i);
        ring_.copy_next_observation(rows_[first + i].slot, frames, 2 * i + 1);
      }
      const Tensor values =
          policy.compute_normalized_values(frames.observations().narrow(0, 0, 2 * count), nullptr);
      for (int64_t i = 0; i < count; ++i) {
        const int64_t slot = rows_[first + i].slot;
        const float* const current_values = data(values) + 2 * i * spec_.actions;
        double q_value = 0;
        for (const int64_t column : ring_.action(slot))
          q_value += current_values[column] / branch_count;
        double target = ring_.reward(slot);
        if (!ring_.terminates(slot)) {
          target +=
              gamma * normalization.denormalize(compute_greedy_value(
                          current_values + spec_.actions, frames.mask(2 * i + 1), branch_sizes));
        }
        state_values.push_back(static_cast<float>(
            compute_greedy_value(current_values, frames.mask(2 * i), branch_sizes)));
        q_values.push_back(static_cast<float>(q_value));
        sample.td_errors.push_back(static_cast<float>(normalization.normalize(target) - q_value));
      }
    }
  }

  // The mean over the branches of the largest legal value.
  double compute_greedy_value(const float* values, const uint8_t* mask,
                              std::span<const int64_t> branch_sizes) const {
    double sum = 0;
    for (int64_t column = 0; const int64_t size : branch_sizes) {
      Range range;
      for (const int64_t end = column + size; column < end; ++column) {
        if (!spec_.masked || mask[column] != 0) range.include(values[column]);
      }
      if (range.low <= range.high) sum += range.high;
    }
    return sum / static_cast<double>(branch_sizes.size());
  }

  const RingBuffer& ring_;
  const Spec& spec_;
  std::vector<Row> rows_;
  std::vector<Element> elements_;  // of one observation
};

}  // namespace dqn
