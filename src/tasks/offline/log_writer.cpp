#include "tasks/offline/log_writer.h"

#include <fmt/compile.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cstring>

#include "env/choices.h"
#include "env/frame_stack.h"
#include "env/history.h"
#include "tasks/offline/log_columns.h"

namespace dqn {

std::string format_log_header(const Spec& spec, bool has_propensities) {
  std::string text = "episode,step";
  for (const std::string& name : make_column_names(spec)) text += "," + escape_csv(name);
  for (int64_t index = 0; spec.masked && index < get_env_mask_size(spec); ++index)
    text += fmt::format(",action_mask_{}", index);
  return text + ",action,reward,terminated,truncated" + (has_propensities ? ",propensity\n" : "\n");
}

void append_log_row(const Spec& spec, int64_t step, const std::byte* observation,
                    std::span<const uint8_t> mask, const std::string& action,
                    const Outcome& outcome, std::string& output) {
  const auto inserter = std::back_inserter(output);
  fmt::format_to(inserter, FMT_COMPILE("{}"), step);
  const auto append_field = [&](const Field& field) {
    for (int64_t i = 0; i < field.size; ++i) {
      float value = field.bytes ? static_cast<float>(observation[i]) : 0;
      if (!field.bytes) std::memcpy(&value, observation + 4 * i, sizeof value);
      output += ',';
      if (field.labels.empty()) {
        fmt::format_to(inserter, FMT_COMPILE("{}"), value);
      } else {
        output += escape_csv(field.labels.at(static_cast<size_t>(value)));
      }
    }
    observation += field.byte_size();
  };
  if (spec.fields.empty())
    append_field({.size = spec.observation_size(), .bytes = spec.type == ObservationType::uint8});
  std::ranges::for_each(spec.fields, append_field);
  std::vector<uint8_t> native_mask(mask.begin(), mask.end());
  if (spec.masked && spec.numbered) {
    // A choice's value is legal if any legal combination contains it.
    native_mask.assign(get_env_mask_size(spec), 0);
    const std::vector<int64_t> table = make_combination_table(spec);
    for (size_t i = 0; i < table.size(); ++i)
      native_mask[table[i]] |= mask[i / spec.choices.size()];
  }
  for (const uint8_t is_legal : native_mask) output += is_legal != 0 ? ",1" : ",0";
  output += "," + escape_csv(action) + ",";
  if (!std::isnan(outcome.reward)) fmt::format_to(inserter, FMT_COMPILE("{}"), outcome.reward);
  fmt::format_to(inserter, FMT_COMPILE(",{:d},{:d}\n"), outcome.terminated, outcome.truncated);
}

LogWriter::LogWriter(std::filesystem::path path, const Spec& spec, int64_t frame_stack)
    : path_(std::move(path)),
      partial_path_(path_.string() + ".partial"),
      spec_(make_unstacked_spec(remove_history(spec), frame_stack)),
      frame_offset_(spec.observation_bytes() -
                    spec.observation_bytes() / (spec.frames / spec_.frames) +
                    4 * count_history_fields(spec)) {
  constexpr int64_t kMaxObservationSize = 4000;
  if (std::filesystem::exists(path_))
    throw InputError(fmt::format("record: {} already exists", path_.string()));
  if (path_.extension() == ".gz" || path_.extension() == ".parquet")
    throw InputError(fmt::format("record: {} must be plain CSV; end it in .csv", path_.string()));
  if (spec_.observation_size() > kMaxObservationSize) {
    throw InputError(fmt::format("record: the observation has {} values, above the limit of {}",
                                 spec_.observation_size(), kMaxObservationSize));
  }
  if (path_.has_parent_path()) std::filesystem::create_directories(path_.parent_path());
  file_ = std::make_unique<OutputFile>(partial_path_, "we");
  file_->write(format_log_header(spec_));
}

LogWriter::~LogWriter() {
  std::error_code error;
  std::filesystem::remove(partial_path_, error);
}

void LogWriter::set_observations(const Observations& observations, int64_t env_count) {
  buffers_.resize(env_count);
  for (int64_t env = 0; env < env_count; ++env) {
    const std::byte* const frame = observations.bytes(env) + frame_offset_;
    buffers_[env].observation.assign(frame, frame + spec_.observation_bytes());
    buffers_[env].mask.assign(observations.mask(env), observations.mask(env) + spec_.mask_size());
  }
}

void LogWriter::add_step(std::span<const int64_t> actions, const Step& step) {
  for (int64_t env = 0; env < std::ssize(buffers_); ++env) {
    const auto action = actions.subspan(env * spec_.branch_count(), spec_.branch_count());
    if (action[0] == Batch::kIdle || step.outcomes[env].skipped) continue;
    EpisodeBuffer& buffer = buffers_[env];
    const int64_t step_index = std::ssize(buffer.rows);
    append_log_row(spec_, step_index, buffer.observation.data(), buffer.mask,
                   fmt::to_string(fmt::join(to_env_action(spec_, action), " ")), step.outcomes[env],
                   buffer.rows.emplace_back());
  }
}

void LogWriter::end_episode(int64_t env) {
  for (const std::string& row : std::exchange(buffers_[env].rows, {}))
    file_->write(fmt::format("{},{}", episode_count_, row));
  ++episode_count_;
}

void LogWriter::commit() {
  file_->sync();
  std::filesystem::rename(partial_path_, path_);
}

}  // namespace dqn
