#include "env/parts.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "env/history.h"

namespace dqn {

std::optional<ImageShape> infer_image_layout(std::span<const int64_t> shape, bool is_stacked,
                                             ChannelOrder channel_order) {
  ImageShape image;
  if (is_stacked || shape.size() == 4) {
    image.frame_count = shape.front();
    shape = shape.subspan(1);
  }
  if (shape.size() != 2 && shape.size() != 3) return std::nullopt;
  if (shape.size() == 3) {
    // Two equal adjacent dimensions are height and width. Otherwise channels are the smaller end.
    const bool is_likely_last =
        shape[0] == shape[1] || (shape[1] != shape[2] && shape[2] <= shape[0]);
    image.channels_last = channel_order == ChannelOrder::last ||
                          (channel_order == ChannelOrder::automatic && is_likely_last);
    image.channel_count = image.channels_last ? shape.back() : shape.front();
    shape = shape.subspan(image.channels_last ? 0 : 1, 2);
  }
  image.height = shape[0];
  image.width = shape[1];
  return image;
}

std::vector<Part> get_parts(const Spec& spec) {
  if (spec.fields.empty()) {
    return {{.size = spec.observation_size(),
             .shape = spec.shape,
             .max_byte_value = spec.type == ObservationType::uint8 ? spec.brightest : 0}};
  }
  std::vector<Part> parts;
  parts.reserve(spec.fields.size());
  int64_t offset = 0;
  int64_t byte_offset = 0;
  for (const Field& field : spec.fields) {
    parts.push_back({.kind = field.categories > 0 ? Part::Kind::categories : Part::Kind::numbers,
                     .name = field.name,
                     .offset = std::exchange(offset, offset + field.size),
                     .byte_offset = std::exchange(byte_offset, byte_offset + field.byte_size()),
                     .size = field.size,
                     .shape = field.shape,
                     .first_input = count_inputs(parts),
                     .categories = field.categories,
                     .first_category = field.first,
                     .max_byte_value = field.bytes ? field.brightest : 0});
  }
  return parts;
}

std::vector<Part> merge_adjacent_parts(std::span<const Part> parts) {
  std::vector<Part> merged;
  for (const Part& part : parts) {
    // Only float parts are merged, because padding may follow a byte part.
    if (!merged.empty() && !merged.back().is_bytes() && !part.is_bytes() &&
        merged.back().offset + merged.back().size == part.offset) {
      merged.back().size += part.size;
    } else {
      merged.push_back(part);
    }
  }
  return merged;
}

std::vector<NamedPart> get_named_parts(const Spec& spec) {
  std::vector<NamedPart> parts;
  const auto add_fields = [&](std::span<const Field> fields) {
    for (const Field& field : fields) {
      const bool is_discrete = field.categories > 0;
      const bool has_shape = !field.shape.empty() || (is_discrete && field.size == 1);
      const char* dtype = field.bytes ? "uint8" : is_discrete ? "int64" : "float32";
      parts.push_back({field.name, has_shape ? field.shape : std::vector{field.size}, dtype});
    }
  };
  const auto frame_fields = std::span(spec.fields).last(spec.fields.size() / spec.frames);
  if (spec.layout.empty()) {
    add_fields(frame_fields);
    return parts;
  }
  add_fields(frame_fields.first(count_history_fields(spec)));
  for (const auto& leaf : nlohmann::json::parse(spec.layout)) {
    std::vector<std::string> keys = leaf.at("path");
    for (std::string& key : keys) {
      if (key.starts_with('\'') || key.starts_with('"')) key = key.substr(1, key.size() - 2);
    }
    if (keys.empty() && spec.history.length == 0) break;
    if (keys.empty()) keys = {"observation"};
    parts.push_back(
        {fmt::to_string(fmt::join(keys, ".")), leaf.at("shape"), leaf.value("dtype", "float32")});
  }
  return parts;
}

std::string describe_spaces(const Spec& spec) {
  if (spec.history.length > 0) {
    return fmt::format("{}, with history {}", describe_spaces(remove_history(spec)),
                       spec.history.length);
  }
  std::string array_descriptions;
  for (const Field& field : spec.fields) {
    if (field.shape.size() < 2) continue;
    array_descriptions += fmt::format(", with {} [{}]", field.bytes ? "uint8" : "float32",
                                      fmt::join(field.shape, ", "));
  }
  std::vector<std::string> choices;
  choices.reserve(spec.choices.size());
  for (const Choice& choice : spec.choices)
    choices.push_back(fmt::format("{} from {}", choice.count, choice.first));
  return fmt::format("{} observations of shape [{}] ({} inputs{}) and {}",
                     spec.type == ObservationType::uint8 ? "uint8" : "float32",
                     fmt::join(spec.shape, ", "), count_inputs(get_parts(spec)), array_descriptions,
                     choices.empty()
                         ? fmt::format("{} actions from {}", spec.actions, spec.first_action)
                         : fmt::format("choices of {}", fmt::join(choices, ", ")));
}

ObservationValidator::ObservationValidator(const Spec& spec, bool is_flat)
    : discrete_parts_(get_parts(spec)) {
  for (Part& part : discrete_parts_) {
    if (!is_flat || spec.type != ObservationType::mixed) break;
    part.byte_offset = 4 * part.offset;
    if (std::exchange(part.max_byte_value, 0) > 0) part.categories = 256;
  }
  float_parts_ = merge_adjacent_parts(discrete_parts_);
  std::erase_if(float_parts_, std::mem_fn(&Part::is_bytes));
  std::erase_if(discrete_parts_, [](const Part& part) { return part.categories == 0; });
}

std::optional<std::string> ObservationValidator::find_error(
    std::span<const std::byte> observation) const {
  const auto get_values = [&](const Part& part) {
    return std::span(reinterpret_cast<const float*>(&observation[part.byte_offset]), part.size);
  };
  for (const Part& float_part : float_parts_) {
    const std::span values = get_values(float_part);
    const auto non_finite =
        std::ranges::find_if(values, [](float value) { return !std::isfinite(value); });
    if (non_finite == values.end()) continue;
    return fmt::format("an observation with {} at index {}", *non_finite,
                       float_part.offset + (non_finite - values.begin()));
  }
  for (const Part& part : discrete_parts_) {
    for (const float value : get_values(part)) {
      if (part.is_category(value)) continue;
      return fmt::format("{} for {}, which takes whole numbers from {} to {}", value, part.name,
                         part.first_category, part.first_category + part.categories - 1);
    }
  }
  return std::nullopt;
}

}  // namespace dqn
