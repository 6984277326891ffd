#include <ATen/ops/arange.h>

#include <algorithm>

#include "net/layout.h"
#include "net/observations.h"
#include "report/snapshot/contents.h"

namespace dqn::snapshot {
namespace {

constexpr int64_t kMaxRecordedBytes = int64_t{16} << 20;
constexpr int64_t kMaxListedValues = 64;
constexpr int64_t kMaxDrawnUnits = 12;
constexpr int64_t kMaxDrawnActions = 18;
constexpr int64_t kMaxDrawnLayers = 7;

// Returns the indices of the `max_count` highest `scores`, in ascending order.
Tensor select_top_indices(const Tensor& scores, int64_t max_count) {
  if (scores.size(0) <= max_count)
    return at::arange(scores.size(0), scores.options().dtype(at::kLong));
  return std::get<0>(std::get<1>(scores.topk(max_count)).sort());
}

// Per step, each action's return histogram over bins shared by all actions, in thousandths.
Json compute_histograms(const ReturnDistribution& distribution, const Tensor& actions) {
  constexpr int64_t kBinCount = 24;
  constexpr int64_t kMaxHistogramValues = 100'000;
  constexpr double kMinRelativeProb = 0.002;
  const auto select_displayed = [&](const Tensor& tensor) {
    return tensor.slice(0, 0, kMaxHistogramValues / kBinCount / actions.size(0))
        .index_select(1, actions);
  };
  const Tensor returns = select_displayed(distribution.returns);
  const Tensor probs = select_displayed(distribution.probs);
  const Tensor negligible = probs.lt(probs.amax(2, /*keepdim=*/true).mul(kMinRelativeProb));
  const Tensor low = returns.masked_fill(negligible, INFINITY).amin({1, 2}, /*keepdim=*/true);
  const Tensor high = returns.masked_fill(negligible, -INFINITY).amax({1, 2}, /*keepdim=*/true);
  const Tensor positions = returns.sub(low).div(high.sub(low)).mul(kBinCount).nan_to_num();
  const Tensor heights = probs.new_zeros({probs.size(0), probs.size(1), kBinCount});
  heights.scatter_add_(2, positions.clamp(0, kBinCount - 1).to(at::kLong), probs);
  return {{"bins", kBinCount},
          {"low", to_json_array(low)},
          {"high", to_json_array(high)},
          {"heights", to_json_array<int64_t>(heights.mul(1000).round().to(at::kLong))}};
}

// Shows each layer's units of largest range; of the actions, those taken and then the best.
Json describe_layers(const std::vector<LayerActivations>& layers,
                     std::span<const int64_t> actions) {
  Json json;
  Tensor previous_units;
  for (int64_t i = 0; i < std::ssize(layers); ++i) {
    if (i >= kMaxDrawnLayers / 2 && i < std::ssize(layers) - (kMaxDrawnLayers + 1) / 2) {
      previous_units.reset();
      continue;
    }
    const auto& [name, activations, weight, relu, distribution] = layers[i];
    const bool is_output = i + 1 == std::ssize(layers);
    const Tensor scores =
        is_output ? activations.mean(0) : activations.amax(0).sub(activations.amin(0));
    if (is_output) {
      for (const int64_t action : actions) data(scores)[action] = std::numeric_limits<float>::max();
    }
    const Tensor units = select_top_indices(scores, is_output ? kMaxDrawnActions : kMaxDrawnUnits);
    Json layer{{"name", name},
               {"depth", i},
               {"size", activations.size(1)},
               {"units", to_json_array<int64_t>(units)},
               {"activations", to_json_array(activations.index_select(1, units))}};
    // The sizes differ after a convolution, whose view has one value per channel, not per pixel.
    if (previous_units.defined() && weight.defined() &&
        weight.size(1) == layers[i - 1].activations.size(1))
      layer["weights"] =
          to_json_array(weight.index_select(0, units).index_select(1, previous_units));
    if (distribution.returns.defined())
      layer["histograms"] = compute_histograms(distribution, units);
    json.push_back(std::move(layer));
    previous_units = units;
  }
  return json;
}

// Run-length encodes the newest frame of each observation as (value, length) pairs, up to a size
// limit. A value is 0xRRGGBB or, if "palette" is true, the 1-based index of the largest channel.
Json encode_images(const Tensor& observations, const Part& part) {
  const ImageShape& image = part.image;
  constexpr size_t kMaxEncodedSize = 200'000;
  const Tensor stacks = reshape_to_images(read_part(observations, part), image);
  const Tensor newest = stacks.slice(3, -image.channel_count).to(at::kFloat).contiguous();
  const float min_value = part.is_bytes() ? 0 : newest.min().item<float>();
  const float max_value =
      part.is_bytes() ? static_cast<float>(part.max_byte_value) : newest.max().item<float>();
  const bool uses_palette =
      image.channel_count != 1 && (image.channel_count != 3 || part.max_byte_value == 1);
  const auto encode_pixel = [&](const float* pixel) -> int64_t {
    if (uses_palette) {
      const float* max_channel = std::max_element(pixel, pixel + image.channel_count);
      return *max_channel > min_value ? 1 + max_channel - pixel : 0;
    }
    int64_t color = 0;
    for (int64_t rgb = 0; rgb < 3; ++rgb) {
      const float fraction =
          (pixel[rgb % image.channel_count] - min_value) / (max_value - min_value);
      color = 256 * color + std::lround(255 * std::fmin(std::fmax(fraction, 0.0F), 1.0F));
    }
    return color;
  };

  Json encoded_images = Json::array();
  const float* pixel = data(newest);
  for (size_t encoded_size = 0; std::ssize(encoded_images) < newest.size(0);) {
    std::vector<int64_t> runs;
    for (int64_t i = 0; i < image.height * image.width; ++i, pixel += image.channel_count) {
      const int64_t value = encode_pixel(pixel);
      if (runs.empty() || runs[runs.size() - 2] != value) runs.insert(runs.end(), {value, 0});
      ++runs.back();
    }
    encoded_size += runs.size();
    if (encoded_size > kMaxEncodedSize) break;
    encoded_images.push_back(runs);
  }
  return {{"width", image.width},
          {"height", image.height},
          {"palette", uses_palette},
          {"runs", encoded_images}};
}

}  // namespace

Json record_episode(Trainer& trainer, std::chrono::duration<double> timeout,
                    std::optional<uint64_t> episode_seed) {
  const Spec& spec = trainer.spec();
  auto& evaluation_runner = trainer.online_loop()->evaluation_runner();
  const int64_t max_steps = evaluation_runner.get_max_demo_steps();
  const int64_t step_bytes = spec.observation_bytes() + 4 * spec.actions;
  // Holds the episode's observations, including the final one.
  Frames frames(spec, 1 + std::clamp<int64_t>(kMaxRecordedBytes / step_bytes, 1, max_steps));
  int64_t recorded_count = 0;
  std::vector<int64_t> actions;  // [steps, branches]
  std::vector<double> rewards;
  Outcome outcome;  // of the last step
  std::chrono::steady_clock::time_point start_time;
  const auto before_step = [&](const EnvRunner& runner) {
    if (!rewards.empty()) return;
    frames.copy_rows(0, runner.observations(), 0);
    start_time = std::chrono::steady_clock::now();
  };
  const auto after_step = [&](const Actor& actor, std::span<const int64_t>, const Step& step) {
    std::ranges::copy(actor.get_action(0), std::back_inserter(actions));
    outcome = step.outcomes[0];
    rewards.push_back(outcome.reward);
    if (recorded_count + 1 < frames.row_count())
      frames.copy_rows(++recorded_count, step.has_ended(0) ? step.last : step.next, 0);
    return std::ssize(rewards) < max_steps &&
           std::chrono::steady_clock::now() - start_time < timeout;
  };
  evaluation_runner.run_episodes(trainer.get_best_policy(), "episode for the report",
                                 {.episode_count = 1,
                                  .before_step = before_step,
                                  .after_step = after_step,
                                  .episode_seed = episode_seed});

  if (recorded_count < std::ssize(rewards)) outcome = {};
  actions.resize(recorded_count * spec.branch_count());
  rewards.resize(recorded_count);
  const NetworkConfig& network = trainer.config().learner.network;
  const Tensor observations = frames.observations().narrow(0, 0, recorded_count + 1);
  RecurrentState state{observations.new_zeros({1, network.state_size}, at::kFloat),
                       observations.new_ones({recorded_count + 1, 1}, at::kFloat)};
  const auto layers = trainer.get_best_policy().compute_activations(observations, &state);
  Json episode{{"actions", actions},
               {"rewards", rewards},
               {"terminated", outcome.terminated},
               {"truncated", outcome.truncated},
               {"layers", describe_layers(layers, actions)}};
  const Layout layout = make_built_in_layout(network, spec);
  if (!layout.images.empty())
    episode["pictures"] = encode_images(observations, layout.images[0].part);
  if (!layout.parts.empty()) {
    const Tensor values = read_parts(observations, merge_adjacent_parts(layout.parts));
    if (values.size(1) <= kMaxListedValues) episode["observations"] = to_json_array(values);
  }
  if (spec.masked) {
    const auto units = episode["layers"].back()["units"].get<std::vector<int64_t>>();
    const Tensor masks = frames.masks().narrow(0, 0, recorded_count + 1);
    episode["legal"] = to_json_array<int64_t>(masks.index_select(1, make_index_tensor(units)));
  }
  return {{"episode", episode}};
}

}  // namespace dqn::snapshot
