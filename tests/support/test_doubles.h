#pragma once

#include <algorithm>
#include <map>
#include <string>
#include <vector>

#include "config/option_table.h"
#include "core/text.h"
#include "env/batch.h"
#include "train/callback.h"

// Test doubles for the dependencies of the code under test.
namespace dqn::test {

// Applies space-separated `overrides`, such as "gamma=0.9 dueling=true", to `options`.
inline Options override_options(Options options, std::string_view overrides) {
  std::vector<Setting> settings;
  for (const std::string& assignment : split(overrides, ' ')) {
    const size_t separator_index = assignment.find('=');
    settings.push_back({.name = assignment.substr(0, separator_index),
                        .value = assignment.substr(separator_index + 1)});
  }
  dqn::apply_settings(options, settings);
  return options;
}

// Step t of episode e (from 0) has observation first_observation + 100 e + t and reward t.
class CountingEnv final : public Environment {
 public:
  CountingEnv(int64_t episode_length, bool terminates, float first_observation = 0)
      : episode_length_(episode_length),
        terminates_(terminates),
        episode_start_(first_observation - 100) {}

  [[nodiscard]] Spec spec() const override { return {.shape = {1}, .actions = 3}; }

  void reset(uint64_t /*seed*/, Observation out) override {
    step_count_ = 0;
    out.values()[0] = episode_start_ += 100;
  }

  Outcome step(int64_t /*action*/, Observation out) override {
    out.values()[0] = episode_start_ + static_cast<float>(++step_count_);
    const bool is_done = step_count_ == episode_length_;
    return {static_cast<double>(step_count_), is_done && terminates_, is_done && !terminates_};
  }

 private:
  int64_t episode_length_;
  bool terminates_;
  float episode_start_;
  int64_t step_count_ = 0;
};

// An in-memory copy of a component's state.
class StateSnapshot final : public StateVisitor {
 public:
  template <class Component>
  explicit StateSnapshot(Component& component) {
    component.visit(*this);
  }

  template <class Component>
  void restore(Component& component) {
    is_restoring_ = true;
    component.visit(*this);
  }

  // Returns the blocks whose names start with `prefix`, keyed by the name without it.
  [[nodiscard]] auto get_blocks(const std::string& prefix = "") const {
    std::map<std::string, std::vector<std::byte>> matches;
    for (const auto& [name, block] : blocks_) {
      if (name.starts_with(prefix)) matches[name.substr(prefix.size())] = block.bytes;
    }
    return matches;
  }

 private:
  struct Block {
    int64_t row_count = 0;
    std::vector<std::byte> bytes;
  };

  void on_block(const std::string& name, ElementType /*element*/, std::span<const int64_t> shape,
                std::span<std::byte> bytes) override {
    if (is_restoring_) {
      if (blocks_.at(name).bytes.size() != bytes.size()) throw std::length_error(name);
      std::ranges::copy(blocks_.at(name).bytes, bytes.begin());
    } else if (!blocks_
                    .try_emplace(name,
                                 Block{shape.empty() ? 1 : shape[0], {bytes.begin(), bytes.end()}})
                    .second) {
      throw std::logic_error("duplicate state block name: " + name);
    }
  }

  [[nodiscard]] bool restoring() const override { return is_restoring_; }

  int64_t on_length(const std::string& name, int64_t current_length,
                    int64_t /*row_bytes*/) override {
    return is_restoring_ ? blocks_.at(name).row_count : current_length;
  }

  bool is_restoring_ = false;
  std::map<std::string, Block> blocks_;
};

struct InMemoryRecorder final : Callback {
  void record(const EpisodeRecord& episode) override { episodes.push_back(episode); }
  void record(const EvaluationRecord& evaluation) override { evaluations.push_back(evaluation); }

  std::vector<EpisodeRecord> episodes;
  std::vector<EvaluationRecord> evaluations;
};

}  // namespace dqn::test
