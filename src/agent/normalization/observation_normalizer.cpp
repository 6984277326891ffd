#include "agent/normalization/observation_normalizer.h"

#include <algorithm>
#include <cmath>

#include "net/layout.h"

namespace dqn {

ObservationNormalizer::ObservationNormalizer(const Spec& spec, const NetworkConfig& config)
    : segments_(merge_adjacent_parts(get_parts(spec))),
      mean_(spec.observation_size()),
      squared_deviations_(spec.observation_size()) {
  const Layout layout(config, spec);
  std::erase_if(segments_, [&](const Part& part) {
    return part.is_bytes() && std::ranges::count(layout.parts, part.offset, &Part::offset) == 0;
  });
}

void ObservationNormalizer::initialize_from_pretrained(const InputNormalization& normalization) {
  sample_count_ = 100'000;
  for (size_t i = 0; i < mean_.size(); ++i) {
    mean_[i] = normalization.mean[i];
    squared_deviations_[i] = sample_count_ / normalization.scale[i] / normalization.scale[i];
  }
}

void ObservationNormalizer::add_observation(const std::byte* observation) {
  ++sample_count_;
  for (const Part& segment : segments_) {
    const std::byte* const start = observation + segment.byte_offset;
    segment.is_bytes() ? add_values(reinterpret_cast<const uint8_t*>(start), segment)
                       : add_values(reinterpret_cast<const float*>(start), segment);
  }
}

template <class T>
void ObservationNormalizer::add_values(const T* values, const Part& segment) {
  const double weight = 1 / sample_count_;
  double* const mean = &mean_[segment.offset];
  double* const squared_deviations = &squared_deviations_[segment.offset];
  for (int64_t i = 0; i < segment.size; ++i) {
    const double deviation = values[i] - mean[i];
    mean[i] += deviation * weight;
    squared_deviations[i] += deviation * (values[i] - mean[i]);
  }
}

InputNormalization ObservationNormalizer::compute_normalization(Communicator& ranks) const {
  std::vector<double> mean = mean_;
  std::vector<double> pooled_squares = squared_deviations_;
  ranks.all_reduce_sum(mean);
  for (size_t i = 0; i < mean.size(); ++i) {
    mean[i] /= ranks.size();
    pooled_squares[i] += sample_count_ * (mean_[i] - mean[i]) * (mean_[i] - mean[i]);
  }
  ranks.all_reduce_sum(pooled_squares);
  InputNormalization result{{mean.begin(), mean.end()}, std::vector<float>(mean.size())};
  std::ranges::transform(pooled_squares, result.scale.begin(), [&](double squares) {
    constexpr double kMaxScale = 1e30;  // Finite in float32.
    return squares > 0 ? std::min(std::sqrt(ranks.size() * sample_count_ / squares), kMaxScale) : 1;
  });
  return result;
}

void ObservationNormalizer::visit(StateVisitor& visitor) {
  visitor.value("count", sample_count_);
  visitor.array("mean", mean_);
  visitor.array("squares", squared_deviations_);
}

}  // namespace dqn
