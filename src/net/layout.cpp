#include "net/layout.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "net/heads/head.h"

namespace dqn {
namespace {

using kernels::ConvShape;

constexpr int64_t kMinMediumSide = 17;
constexpr int64_t kMinNatureSide = 36;
// Below this side length, an unpadded convolution leaves too few output positions.
constexpr int64_t kMinConvSide = 5;
// A small initial gain avoids saturated gates, which learn slowly.
constexpr double kGateGain = 0.4;

LayerShape make_hidden_layer(const NetworkConfig& config, int64_t input_count, int64_t width) {
  return {.input_count = input_count,
          .output_count = width,
          .relu = true,
          .layer_norm = config.layer_norm,
          .bias_stddev = config.bias_init};
}

bool is_automatic_torso(TorsoKind torso) {
  return torso == TorsoKind::automatic || torso == TorsoKind::light ||
         torso == TorsoKind::unstrided;
}

int64_t get_min_side(TorsoKind torso) {
  if (torso == TorsoKind::medium) return kMinMediumSide;
  return torso == TorsoKind::nature ? kMinNatureSide : torso == TorsoKind::board ? 4 : 3;
}

// Returns `dense` for a non-image part, or an image that is too small for `config.torso`.
TorsoKind select_torso(const NetworkConfig& config, const Part& part,
                       const std::optional<ImageShape>& image) {
  if (!image || part.kind == Part::Kind::categories) return TorsoKind::dense;
  const int64_t side = std::min(image->height, image->width);
  if (!is_automatic_torso(config.torso))
    return side >= get_min_side(config.torso) ? config.torso : TorsoKind::dense;
  // A 2-D float array is more often a table of features than an image.
  if (side < kMinConvSide || (!part.is_bytes() && part.shape.size() == 2)) return TorsoKind::dense;
  if (side >= kMinNatureSide)
    return config.torso == TorsoKind::light ? TorsoKind::light : TorsoKind::nature;
  return side < kMinMediumSide || config.torso == TorsoKind::unstrided ? TorsoKind::small
                                                                       : TorsoKind::medium;
}

// One strided convolution with about as many features as the largest `small` torso, so that the
// following dense layer does not grow with the image.
ConvShape make_medium_layer(ConvShape layer) {
  constexpr int64_t kMaxPatchesPerSide = 12;
  constexpr double kTargetFeatureCount = 3900;
  constexpr int64_t kFilterGroupSize = 16;
  const int64_t side = std::min(layer.height, layer.width);
  layer.stride = (side + kMaxPatchesPerSide - 1) / kMaxPatchesPerSide;
  layer.kernel_size = layer.stride + 2;
  const auto skips_border = [&](int64_t side_length) {
    return (side_length + 2 * layer.padding - layer.kernel_size) % layer.stride > layer.padding;
  };
  layer.padding = 0;
  while (skips_border(layer.height) || skips_border(layer.width)) ++layer.padding;
  const int64_t patch_count = layer.out_height() * layer.out_width();
  const int64_t group_count =
      std::lround(kTargetFeatureCount / static_cast<double>(patch_count * kFilterGroupSize));
  layer.output_channels = kFilterGroupSize * std::max<int64_t>(2, group_count);
  return layer;
}

ImageLayout make_image_layout(const Part& part, TorsoKind kind) {
  ImageLayout layout{.part = part,
                     .is_residual = kind == TorsoKind::impala,
                     .attenuates_background = kind == TorsoKind::light};
  const ImageShape& image = part.image;
  ConvShape input{image.height, image.width, image.frame_count * image.channel_count};
  const auto add_conv = [&](int64_t channels, int64_t kernel, int64_t stride, int64_t padding,
                            bool relu = true) {
    const ConvShape& conv = layout.convs.emplace_back(
        input.height, input.width, input.input_channels, channels, kernel, stride, padding, relu);
    input = {conv.out_height(), conv.out_width(), channels};
  };
  if (kind == TorsoKind::small) {
    add_conv(16, 3, 1, 0);
  } else if (kind == TorsoKind::medium) {
    const ConvShape layer = make_medium_layer(input);
    add_conv(layer.output_channels, layer.kernel_size, layer.stride, layer.padding);
  } else if (kind == TorsoKind::board) {
    add_conv(16, 3, 1, 1);
    add_conv(32, 4, 2, 0);
  } else if (kind == TorsoKind::light) {
    add_conv(32, 6, 6, 0);
    add_conv(32, 4, 2, 0);
  } else if (kind == TorsoKind::nature) {
    add_conv(32, 8, 4, 0);
    add_conv(64, 4, 2, 0);
    add_conv(64, 3, 1, 0);
  } else {
    for (const int64_t channels : {16, 32, 32}) {
      add_conv(channels, 3, 1, 1, false);
      input = {(input.height + 1) / 2, (input.width + 1) / 2, channels};
      for (const bool relu : {true, false, true, false}) add_conv(channels, 3, 1, 1, relu);
    }
  }
  layout.feature_count = input.height * input.width * input.input_channels;
  return layout;
}

}  // namespace

Layout::Layout(const NetworkConfig& config, const Spec& spec)
    : Layout(config, spec, *make_head({}, config.head)) {}

Layout::Layout(const NetworkConfig& config, const Spec& spec, const Head& head)
    : head_row_count(head.get_rows_per_sample()) {
  const int64_t atom_count = head.atom_count();
  int64_t input_count = add_extractor(config, spec);
  const auto add_hidden_layer = [&](std::vector<LayerShape>& stack, int64_t width) {
    stack.push_back(make_hidden_layer(config, std::exchange(input_count, width), width));
  };
  std::span hidden(config.hidden);
  if (config.cell != CellKind::none) {
    for (; hidden.size() > 1; hidden = hidden.subspan(1)) add_hidden_layer(entry, hidden.front());
    const int64_t gate_width = (config.cell == CellKind::lstm ? 4 : 3) * config.memory_size;
    entry.push_back({.input_count = input_count, .output_count = gate_width, .gain = kGateGain});
    input_count = config.memory_size;
    cell.push_back({.input_count = input_count, .output_count = gate_width, .gain = kGateGain});
  } else if (head_row_count > 1) {
    for (; hidden.size() > (entry.empty() ? 0 : 1); hidden = hidden.subspan(1))
      add_hidden_layer(entry, hidden.front());
  }
  head_feature_count = input_count;
  for (const int64_t width : hidden) add_hidden_layer(torso, width);
  torso.push_back(
      {.input_count = input_count, .output_count = spec.actions * atom_count, .is_output = true});

  const auto last_two = torso.end() - std::min<int64_t>(2, std::ssize(torso));
  std::for_each(last_two, torso.end(), [&](LayerShape& layer) { layer.noisy = config.noisy; });
  if (config.dueling) {
    advantage.assign(last_two, torso.end());
    value = advantage;
    value.back().output_count = atom_count;
    torso.erase(last_two, torso.end());
  }
  sum_costs();
}

int64_t Layout::add_extractor(const NetworkConfig& config, const Spec& spec) {
  if (config.has_user_torso()) {
    if (!config.user_torso) throw std::logic_error("config.user_torso has not been loaded");
    user_parameter_count = config.user_torso->parameter_count;
    return config.user_torso->feature_count;
  }
  // A frame stack repeats all fields; a plain array has the frames as its first dimension.
  const int64_t repeat_count = spec.fields.empty() ? 1 : spec.frames;
  for (Part part : get_parts(spec)) {
    const auto image = infer_image_layout(part.shape, repeat_count < spec.frames, config.channels);
    const TorsoKind kind = select_torso(config, part, image);
    if (!image || kind == TorsoKind::dense) {
      part.first_input = count_inputs(parts);
      parts.push_back(part);
    } else if (part.offset < spec.observation_size() / repeat_count) {
      part.kind = Part::Kind::image;
      part.frame_count = repeat_count;
      part.image = *image;
      part.image.frame_count *= repeat_count;
      images.push_back(make_image_layout(part, kind));
      images.back().layer_norm = config.conv_layer_norm;
    }
  }
  if (images.empty() && !is_automatic_torso(config.torso) && config.torso != TorsoKind::dense) {
    throw InputError(fmt::format(
        "torso {} needs images of at least {} pixels a side, and the observations have the shape "
        "[{}]{}",
        get_name(config.torso), get_min_side(config.torso), fmt::join(spec.shape, ", "),
        spec.shape.size() > 2 ? "; set the option channels to first or last" : ""));
  }
  const auto is_float_image = [](const ImageLayout& image) { return !image.part.is_bytes(); };
  normalizes_inputs =
      config.normalize && (!parts.empty() || std::ranges::any_of(images, is_float_image));
  for (ImageLayout& image : images) {
    if ((parts.empty() && images.size() == 1) || config.hidden.empty()) break;
    const int64_t width = config.hidden.front();
    image.dense = {make_hidden_layer(config, std::exchange(image.feature_count, width), width)};
  }
  return count_inputs(parts) + count_image_features();
}

int64_t Layout::count_image_features() const {
  int64_t sum = 0;
  for (const ImageLayout& image : images) sum += image.feature_count;
  return sum;
}

void Layout::sum_costs() {
  parameter_count_ = multiply_add_count_ = static_cast<double>(user_parameter_count);
  const auto add_costs = [&](int64_t parameters, int64_t multiply_adds, int64_t activations) {
    parameter_count_ += static_cast<double>(parameters);
    multiply_add_count_ += static_cast<double>(multiply_adds);
    activation_count_ += static_cast<double>(activations);
  };
  const auto add_stack = [&](const std::vector<LayerShape>& stack, int64_t row_count) {
    for (const LayerShape& layer : stack) {
      const int64_t weight_count = layer.output_count * (layer.input_count + 1);
      const int64_t norm_size = layer.layer_norm ? layer.output_count : 0;
      add_costs(weight_count * (layer.noisy ? 2 : 1) + 2 * norm_size, row_count * weight_count,
                row_count * (layer.input_count + layer.output_count + norm_size));
    }
  };
  for (const ImageLayout& image : images) {
    for (const ConvShape& conv : image.convs)
      add_costs(conv.output_channels * (conv.patch_size() + 1), conv.out_size() * conv.patch_size(),
                conv.out_size());
    add_stack(image.dense, 1);
  }
  for (const auto* stack : {&entry, &cell}) add_stack(*stack, 1);
  for (const auto* stack : {&torso, &value, &advantage}) add_stack(*stack, head_row_count);
}

Layout make_built_in_layout(NetworkConfig config, const Spec& spec) {
  if (config.has_user_torso()) config.torso = TorsoKind::automatic;
  return {config, spec};
}

std::optional<Part> find_image_part(const NetworkConfig& config, const Spec& spec) {
  const Layout layout = make_built_in_layout(config, spec);
  return layout.images.empty() ? std::nullopt : std::optional(layout.images.front().part);
}

}  // namespace dqn
