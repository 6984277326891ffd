#pragma once

#include "kernels/conv.h"
#include "ops/backend.h"

// Operators on images of shape [batch, height, width, channels].
namespace dqn {

// Convolves `scale` * input (uint8 or float), then applies a ReLU if shape.relu.
Tensor convolve(const Backend& backend, const kernels::ConvShape& shape, const Tensor& input,
                double scale, const Tensor& weight, const Tensor& bias);

// ReLU(LayerNorm(images)), normalized over the channels of each pixel.
Tensor channel_norm(const Backend& backend, const Tensor& images, const Tensor& gain,
                    const Tensor& shift);

// 3x3 max pooling with stride 2.
Tensor max_pool(const Backend& backend, const Tensor& images);

}  // namespace dqn
