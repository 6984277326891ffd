#pragma once

#include <algorithm>
#include <limits>
#include <span>
#include <vector>

#include "core/communicator.h"
#include "core/state.h"

namespace dqn {

double compute_mean(std::span<const double> values);

// The mean of the middle half; a value that straddles a quartile is weighted in proportion.
double compute_interquartile_mean(std::vector<double> values);

struct Estimate {
  double value = 0;
  double low = 0;
  double high = 0;
};

// Elementwise `first` - `second`, over the length of the shorter one.
std::vector<double> subtract_pairs(std::span<const double> first, std::span<const double> second);

// The 0.975 quantile of Student's t with max(1, sample_count - 1) degrees of freedom.
double compute_t_quantile(double sample_count);

// The mean of a sample and its standard error, which is 0 for a single value.
struct SampleMean {
  explicit SampleMean(std::span<const double> values);

  [[nodiscard]] Estimate compute_interval() const;  // 95%, by Student's t

  double count = 0;
  double value = 0;
  double standard_error = 0;
};

// The smallest interval that contains the included values; initially empty.
struct Range {
  void include(double value) { include(Range{value, value}); }
  void include(const Range& other) {
    low = std::min(low, other.low);
    high = std::max(high, other.high);
  }
  [[nodiscard]] double width() const { return std::max(high - low, 0.0); }
  [[nodiscard]] Range all_reduce(Communicator& communicator) const {
    return {-communicator.all_reduce_max(-low), communicator.all_reduce_max(high)};
  }
  void visit(StateVisitor& visitor) {
    visitor.value("low", low);
    visitor.value("high", high);
  }

  double low = std::numeric_limits<double>::max();
  double high = std::numeric_limits<double>::lowest();
};

// The interquartile mean with its 95% percentile-bootstrap interval.
Estimate bootstrap_interquartile_mean(std::span<const double> values, int resample_count = 2000);

}  // namespace dqn
