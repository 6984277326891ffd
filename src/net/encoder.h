#pragma once

#include <torch/nn/module.h>

#include "net/layout.h"
#include "net/network.h"
#include "net/observations.h"
#include "ops/categories.h"
#include "ops/rows.h"

namespace dqn {

// Converts raw observations to network inputs: standardizes continuous parts, turns categorical
// parts into lookup indices, and passes uint8 images through. Every export includes it.
class Encoder : public torch::nn::Module {
 public:
  Encoder(const Backend& backend, const Layout& layout, const Spec& spec)
      : backend_(backend),
        observation_size_(spec.observation_size()),
        part_ranges_(merge_adjacent_parts(layout.parts)),
        is_single_array_(spec.type != ObservationType::mixed &&
                         (spec.fields.empty() || layout.images.empty())),
        max_pixel_value_(spec.type == ObservationType::uint8 ? spec.brightest : 0) {
    if (std::ranges::count(layout.parts, Part::Kind::categories, &Part::kind) > 0) {
      std::vector<CategoricalEncoding::Column> columns;
      for (const Part& part : layout.parts)
        columns.insert(columns.end(), part.size, {part.categories, part.first_category});
      categories_ = std::make_shared<CategoricalEncoding>(backend, std::move(columns),
                                                          layout.count_image_features());
    }
    std::vector<Part> standardized_parts = layout.parts;
    int64_t entry_count = count_inputs(layout.parts);
    for (const ImageLayout& image_layout : layout.images) {
      Part& part = images_.emplace_back(image_layout.part);
      if (part.is_bytes()) continue;
      part.first_input = std::exchange(entry_count, entry_count + part.frame_count * part.size);
      standardized_parts.push_back(part);
    }
    if (!layout.normalizes_inputs) {
      // An array of bytes is scaled to [0, 1] as it is without a history.
      if (spec.history.wraps_array && std::ranges::any_of(layout.parts, &Part::is_bytes))
        input_divisors_ = make_input_divisors(layout.parts).to(backend.get_tensor_options());
      return;
    }
    mean_ = register_buffer("mean", torch::zeros({entry_count}, backend.get_tensor_options()));
    scale_ = register_buffer("scale", torch::ones_like(mean_));
    for (const Part& part : standardized_parts) {
      if (part.kind == Part::Kind::categories) continue;
      const int64_t frame_size = observation_size_ / part.frame_count;
      for (int64_t i = 0; i < part.frame_count * part.size; ++i) {
        const int64_t raw_index = i / part.size * frame_size + part.offset + i % part.size;
        continuous_indices_.emplace_back(raw_index, part.first_input + i);
      }
    }
  }

  // Encodes the non-image parts. The result's dense tensor is undefined if there are none.
  LayerInput forward(const Tensor& observations) const {
    if (part_ranges_.empty()) return {};
    Tensor input = !is_single_array_ ? read_parts(observations, part_ranges_, backend_.dtype)
                   : observations.dim() == 2 ? observations
                                             : observations.flatten(1);
    if (input.scalar_type() != backend_.dtype) input = input.to(backend_.dtype);
    if (input_divisors_.defined()) input = input / input_divisors_;
    if (categories_) return categories_->encode(input, mean_, scale_, kInputBound);
    if (mean_.defined()) return {standardize_inputs(input, 0)};
    return {max_pixel_value_ > 0 ? input / static_cast<double>(max_pixel_value_) : input};
  }

  // Returns the pixels of Layout::images[index].
  [[nodiscard]] Tensor encode_image(const Tensor& observations, size_t index) const {
    const Part& part = images_[index];
    Tensor pixels = is_single_array_ ? observations : read_part(observations, part);
    if (part.is_bytes() || !mean_.defined()) return pixels;
    return standardize_inputs(pixels.flatten(1).to(backend_.dtype), part.first_input);
  }

  [[nodiscard]] InputNormalization get_input_normalization() const {
    InputNormalization raw{std::vector<float>(observation_size_, 0),
                           std::vector<float>(observation_size_, 1)};
    const Tensor mean = mean_.to(at::kCPU, at::kFloat);
    const Tensor scale = scale_.to(at::kCPU, at::kFloat);
    for (const auto& [index, input] : continuous_indices_) {
      raw.mean[index] = data(mean)[input];
      raw.scale[index] = data(scale)[input];
    }
    return raw;
  }

  void set_input_normalization(const InputNormalization& input_normalization) const {
    const auto write_buffer = [&](const std::vector<float>& raw, const Tensor& buffer) {
      const Tensor host_copy = buffer.to(at::kCPU, at::kFloat);  // aliases `buffer` if CPU fp32
      for (float* values = data(host_copy); const auto& [index, input] : continuous_indices_)
        values[input] = raw[index];
      if (!host_copy.is_same(buffer)) buffer.copy_(host_copy);
    };
    write_buffer(input_normalization.mean, mean_);
    write_buffer(input_normalization.scale, scale_);
  }

 private:
  static Tensor make_input_divisors(std::span<const Part> parts) {
    std::vector<float> divisors;
    for (const Part& part : parts) {
      divisors.insert(divisors.end(), part.size,
                      static_cast<float>(std::max<int64_t>(part.max_byte_value, 1)));
    }
    return torch::tensor(divisors);
  }

  Tensor standardize_inputs(const Tensor& values, int64_t first_input) const {
    const int64_t input_count = values.sizes()[1];
    if (input_count == mean_.numel())
      return standardize(backend_, values, mean_, scale_, kInputBound);
    return standardize(backend_, values, mean_.narrow(0, first_input, input_count),
                       scale_.narrow(0, first_input, input_count), kInputBound);
  }

  Backend backend_;
  int64_t observation_size_;
  std::vector<Part> part_ranges_;  // contiguous ranges of non-image parts
  std::vector<Part> images_;
  bool is_single_array_;     // the observation needs no slicing
  int64_t max_pixel_value_;  // 0 unless the whole observation is uint8
  Tensor input_divisors_;    // of each non-image element; undefined if none is scaled
  std::shared_ptr<CategoricalEncoding> categories_;
  // One entry per non-image input (unused if one-hot), then one per element of each float image.
  Tensor mean_;
  Tensor scale_;
  // (index in the raw observation, index in `mean_`) of each standardized element.
  std::vector<std::pair<int64_t, int64_t>> continuous_indices_;
};

}  // namespace dqn
