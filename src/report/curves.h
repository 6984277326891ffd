#pragma once

#include <filesystem>
#include <vector>

namespace dqn::report {

struct CurvePoint {
  int64_t episode = 0;
  int64_t step = 0;
  double value = 0;
};

// Sums over a bucket of consecutive episodes.
struct EpisodeBucket {
  int64_t step = 0;  // at the bucket's last episode
  double episode_count = 0;
  double return_sum = 0;
  double squared_return_sum = 0;
  double loss_sum = 0;
  double loss_count = 0;
};

// A run's CSV files, downsampled to constant memory. Each curve keeps the minimum and maximum of
// each bucket, and its last point.
struct Curves {
  // Throws InputError for a malformed row. Ignores a last row that is still being written.
  Curves(const std::filesystem::path& run_directory, int64_t bucket_count);

  int64_t episode_count = 0;
  int64_t window_size = 0;  // of the rolling mean, in episodes
  std::vector<CurvePoint> returns;
  std::vector<CurvePoint> rolling_mean;
  std::vector<CurvePoint> loss;
  std::vector<CurvePoint> epsilon;
  std::vector<CurvePoint> evaluation;
  std::vector<EpisodeBucket> buckets;
};

}  // namespace dqn::report
