#include "env/input_names.h"

#include <absl/strings/str_replace.h>
#include <absl/strings/strip.h>
#include <fmt/format.h>

#include "core/error.h"
#include "env/batch_wrapper.h"
#include "env/history.h"

namespace dqn {
namespace {

// A larger array is one input, unless its entries have names.
constexpr int64_t kMaxVectorEntries = 1024;
constexpr int64_t kMaxImageEntries = 64;

class NamedInputBatch final : public BatchWrapper {
 public:
  NamedInputBatch(std::unique_ptr<Batch> batch, const std::vector<std::string>& names)
      : BatchWrapper(std::move(batch)), spec_(inner().spec()) {
    spec_.input_names = names;
    const int64_t entry_count = spec_.observation_size() / spec_.frames;
    if (std::ssize(names) == entry_count) return;
    throw InputError(fmt::format("input_names has {} names, but the observation has {} entries",
                                 names.size(), entry_count));
  }

  [[nodiscard]] const Spec& spec() const override { return spec_; }

 private:
  Spec spec_;
};

// Converts the name of a Dict's part, such as observation['arm']['angle'], to arm.angle.
std::string shorten_field_name(std::string_view name) {
  if (!absl::ConsumePrefix(&name, "observation['")) return std::string(name);
  return absl::StrReplaceAll(name, {{"']['", "."}, {"']", ""}});
}

std::vector<NamedInput> list_frame_inputs(const Spec& spec) {
  const int64_t frame_size = spec.observation_size() / spec.frames;
  const bool is_array = spec.fields.empty() || spec.history.wraps_array;
  std::vector<Field> fields(spec.fields.end() - std::ssize(spec.fields) / spec.frames,
                            spec.fields.end());
  if (fields.empty()) {
    fields.push_back({.name = "observation",
                      .size = frame_size,
                      .shape = {spec.shape.begin() + (spec.frames > 1 ? 1 : 0), spec.shape.end()}});
  }
  std::vector<NamedInput> inputs;
  for (int64_t offset = 0; const Field& field : fields) {
    const std::string stem = shorten_field_name(field.name);
    const bool is_listed =
        !spec.input_names.empty() ||
        field.size <= (field.shape.size() > 1 ? kMaxImageEntries : kMaxVectorEntries);
    if (!is_listed) inputs.push_back({stem, offset, field.size});
    for (int64_t i = 0; is_listed && i < field.size; ++i) {
      const int64_t env_index = offset + i - count_history_fields(spec);
      std::string name = field.size > 1 ? fmt::format("{}[{}]", stem, i) : stem;
      if (env_index >= 0 && is_array) name = fmt::format("input {}", env_index);
      if (env_index >= 0 && !spec.input_names.empty()) name = spec.input_names[env_index];
      inputs.push_back({name, offset + i, 1, field.categories > 0, field.labels});
    }
    offset += field.size;
  }
  return inputs;
}

}  // namespace

BatchMaker name_inputs(BatchMaker make_batch, std::vector<std::string> names) {
  if (names.empty()) return make_batch;
  return [make_batch = std::move(make_batch), names = std::move(names)](int64_t size) {
    return std::make_unique<NamedInputBatch>(make_batch(size), names);
  };
}

std::vector<NamedInput> list_inputs(const Spec& spec) {
  const std::vector<NamedInput> frame_inputs = list_frame_inputs(spec);
  std::vector<NamedInput> inputs;
  for (int64_t frame = 0; frame < spec.frames; ++frame) {
    for (NamedInput input : frame_inputs) {
      input.offset += frame * spec.observation_size() / spec.frames;
      if (const int64_t age = spec.frames - 1 - frame; age > 0)
        input.name += fmt::format(", {} back", age);
      inputs.push_back(std::move(input));
    }
  }
  return inputs;
}

}  // namespace dqn
