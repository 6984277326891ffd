#pragma once

#include <torch/nn/modules/conv.h>
#include <torch/nn/modules/normalization.h>

#include "core/communicator.h"
#include "net/dense_layers.h"
#include "net/observations.h"
#include "ops/conv.h"

namespace dqn {

// Maps one image to its features, flattened in the order height, width, channel. uint8 pixels are
// not converted until the first convolution reads them.
class ConvTorso : public torch::nn::Module {
 public:
  ConvTorso(const Backend& backend, const ImageLayout& layout)
      : backend_(backend),
        layout_(layout),
        pixel_scale_(layout.part.is_bytes() ? 1 / static_cast<double>(layout.part.max_byte_value)
                                            : 1) {
    for (const kernels::ConvShape& shape : layout.convs) {
      const int64_t channels = shape.output_channels;
      torch::nn::Conv2dOptions options(shape.input_channels, channels, shape.kernel_size);
      options.stride(shape.stride).padding(shape.padding);
      const std::string name = std::to_string(convs_.size());
      convs_.emplace_back(register_module(name, torch::nn::Conv2d(options)));
      torch::nn::LayerNorm& norm = norms_.emplace_back(nullptr);
      if (layout.layer_norm && shape.relu)
        norm = register_module("norm" + name, torch::nn::LayerNorm(std::vector{channels}));
    }
    dense_ = register_module("dense", std::make_shared<DenseStack>(backend, layout.dense));
  }

  // If `views` is non-null, uses the stock operators and appends each channel's maximum to it.
  Tensor forward(const Tensor& pixels, std::vector<LayerActivations>* views = nullptr) {
    const Tensor features = apply_convolutions(pixels, views);
    return views != nullptr ? dense_->forward_with_activations(features, *views)
                            : dense_->forward({features});
  }

  void initialize(Random& random) {
    const torch::NoGradGuard no_grad;
    for (size_t i = 0; i < convs_.size(); ++i) {
      // Each residual block starts out close to the identity.
      const bool is_block_output =
          layout_.is_residual && i % kConvsPerStage != 0 && !layout_.convs[i].relu;
      fill_he_normal(convs_[i]->weight, is_block_output ? 0.1 : 1, random);
      convs_[i]->bias.zero_();
    }
    dense_->initialize(random, 0);
  }

  // See Network::calibrate_pixel_scale.
  void calibrate_pixel_scale(const Tensor& observations, Communicator& communicator) {
    if (!layout_.part.is_bytes()) return;
    const double local_max = read_part(observations, layout_.part).max().item<double>();
    const double max_pixel = pixel_scale_ * communicator.all_reduce_max(local_max);
    if (max_pixel > 0 && max_pixel <= 0.25) convs_.front()->weight.detach().div_(max_pixel);
  }

 private:
  // A uniform background fills most of a patch and would dominate the gradient of a small object.
  // This invertible reparameterization amplifies a filter's zero-mean part and attenuates its mean.
  static Tensor attenuate_background(const Tensor& filters) {
    constexpr double kContrastGain = 4;
    constexpr double kBackgroundGain = 0.25;
    const Tensor amplified = filters * kContrastGain;
    return amplified.sub(filters.mean({2, 3}, /*keepdim=*/true), kContrastGain - kBackgroundGain);
  }

  Tensor apply_convolutions(const Tensor& pixels, std::vector<LayerActivations>* views) {
    Tensor x = reshape_to_images(pixels, layout_.part.image);
    if (views != nullptr)
      views->push_back({"channels", x.to(at::kFloat).mean({1, 2}) * pixel_scale_});
    if (!layout_.is_residual) {
      for (size_t i = 0; i < convs_.size(); ++i) x = apply_layer(i, x, views);
      return x.flatten(1);
    }
    for (size_t stage = 0; stage < convs_.size(); stage += kConvsPerStage) {
      x = max_pool(backend_, apply_layer(stage, x, views));
      for (size_t block = stage + 1; block < stage + kConvsPerStage; block += 2) {
        x = x + apply_layer(block + 1, apply_layer(block, x.relu(), views), views);
      }
    }
    return x.relu().flatten(1);
  }

  Tensor apply_layer(size_t index, const Tensor& input, std::vector<LayerActivations>* views) {
    const Backend backend = views == nullptr ? backend_ : Backend{};
    const torch::nn::LayerNorm& norm = norms_[index];
    kernels::ConvShape shape = layout_.convs[index];
    shape.relu &= norm.is_empty();
    Tensor weight = convs_[index]->weight;
    if (index == 0 && layout_.attenuates_background) weight = attenuate_background(weight);
    Tensor x =
        convolve(backend, shape, input, index == 0 ? pixel_scale_ : 1, weight, convs_[index]->bias);
    if (norm) x = channel_norm(backend, x, norm->weight, norm->bias);
    if (views != nullptr)
      views->push_back({"convolution", x.amax({1, 2}), {}, layout_.convs[index].relu});
    return x;
  }

  Backend backend_;
  ImageLayout layout_;
  double pixel_scale_;
  std::vector<torch::nn::Conv2d> convs_;
  std::vector<torch::nn::LayerNorm> norms_;  // null for a convolution without LayerNorm
  std::shared_ptr<DenseStack> dense_;
};

}  // namespace dqn
