#pragma once

#include <vector>

#include "env/parts.h"
#include "net/network.h"

namespace dqn {

// Running mean and variance of each observation element, by Welford's algorithm.
class ObservationNormalizer {
 public:
  // uint8 images are excluded, since the convolutions take them unnormalized.
  ObservationNormalizer(const Spec& spec, const NetworkConfig& config);

  // Continues from a trained network's `normalization`, weighted as 100,000 samples.
  void initialize_from_pretrained(const InputNormalization& normalization);
  void add_observation(const std::byte* observation);
  // Pools all ranks, which must have equal sample counts. A constant input gets scale 1.
  [[nodiscard]] InputNormalization compute_normalization(
      Communicator& ranks = Communicator::single_process()) const;

  void visit(StateVisitor& visitor);

 private:
  template <class T>
  void add_values(const T* values, const Part& segment);

  std::vector<Part> segments_;
  double sample_count_ = 0;
  std::vector<double> mean_;
  std::vector<double> squared_deviations_;  // Sums of squared deviations from `mean_`.
};

}  // namespace dqn
