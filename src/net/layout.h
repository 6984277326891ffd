#pragma once

#include <optional>
#include <vector>

#include "config/config.h"
#include "env/parts.h"
#include "kernels/conv.h"

namespace dqn {

class Head;

// Standardized inputs are clamped to +-kInputBound, which limits inputs of near-zero variance.
constexpr double kInputBound = 10;

struct LayerShape {
  int64_t input_count = 0;
  int64_t output_count = 0;
  bool relu = false;
  bool layer_norm = false;
  bool noisy = false;
  double gain = 1;  // multiplies the He standard deviation of the initial weights
  double bias_stddev = 0;
  bool is_output = false;
};

// Each stage of the IMPALA torso: a convolution, pooling, and two residual blocks of two each.
constexpr size_t kConvsPerStage = 5;

// The layers for one image. If there are other parts, `dense` reduces the thousands of convolution
// features so that they do not dominate those parts.
struct ImageLayout {
  Part part;
  std::vector<kernels::ConvShape> convs;
  bool is_residual = false;
  bool attenuates_background = false;  // see ConvTorso
  bool layer_norm = false;             // before each convolution's ReLU
  std::vector<LayerShape> dense;
  int64_t feature_count = 0;
};

// The network's layer shapes, in order: convolutions or the user's module, `entry` (before a
// recurrent cell or a multi-row head), and `torso`, the only mandatory stage. The first dense layer
// takes the non-image parts, then each image's features. A dueling network duplicates the last
// hidden layer and the output layer in `value` and `advantage`.
struct Layout {
  // Throws InputError if `spec` is incompatible with `config.torso`.
  Layout(const NetworkConfig& config, const Spec& spec);
  Layout(const NetworkConfig& config, const Spec& spec, const Head& head);

  [[nodiscard]] double count_parameters() const { return parameter_count_; }
  // Per sample. Each parameter of the user's module counts as one multiply-add.
  [[nodiscard]] double count_multiply_adds() const { return multiply_add_count_; }
  // Floats per sample, summed over the layers.
  [[nodiscard]] double count_activations() const { return activation_count_; }
  [[nodiscard]] int64_t count_image_features() const;

  std::vector<Part> parts;  // non-image parts
  std::vector<ImageLayout> images;
  int64_t user_parameter_count = 0;
  bool normalizes_inputs = false;
  int64_t head_feature_count = 0;  // width of the features that the head passes to `torso`
  int64_t head_row_count = 1;      // see Head::get_rows_per_sample
  std::vector<LayerShape> entry;   // before a cell, its last layer computes the input gate terms
  std::vector<LayerShape> cell;    // one layer: the hidden-to-gates weights
  std::vector<LayerShape> torso;
  std::vector<LayerShape> value;
  std::vector<LayerShape> advantage;

 private:
  // Returns the number of features.
  int64_t add_extractor(const NetworkConfig& config, const Spec& spec);
  void sum_costs();

  double parameter_count_ = 0;
  double multiply_add_count_ = 0;
  double activation_count_ = 0;
};

// The layout with a user-supplied torso replaced by "auto", for interpreting the parts.
Layout make_built_in_layout(NetworkConfig config, const Spec& spec);
// The first image part of that layout, if any.
std::optional<Part> find_image_part(const NetworkConfig& config, const Spec& spec);

}  // namespace dqn
