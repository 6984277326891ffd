#include "report/curves.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <fstream>

#include "core/error.h"
#include "storage/run_directory.h"

namespace dqn::report {
namespace {

namespace fs = std::filesystem;

// A numeric CSV file with a header. Reads only the lines that were complete at construction.
template <size_t kColumnCount>
class NumericCsv {
 public:
  using Row = std::array<double, kColumnCount>;  // NaN for an empty cell

  explicit NumericCsv(fs::path path) : path_(std::move(path)) {
    std::ifstream file(path_, std::ios::binary);
    std::vector<char> chunk(1 << 16);
    while (const auto byte_count = file.read(chunk.data(), std::ssize(chunk)).gcount())
      line_count_ += std::count(chunk.begin(), chunk.begin() + byte_count, '\n');
  }

  int64_t row_count() const { return std::max<int64_t>(line_count_ - 1, 0); }

  template <class Callback>
  void for_each_row(const Callback& callback) const {
    std::ifstream file(path_, std::ios::binary);
    std::string line;
    for (int64_t number = 1; number <= line_count_ && std::getline(file, line); ++number) {
      if (line.ends_with('\r')) line.pop_back();
      if (number > 1 && line.find_first_not_of(',') != std::string::npos)
        callback(parse_row(line, number));
    }
  }

 private:
  Row parse_row(std::string_view line, int64_t line_number) const {
    Row row{};
    const char* cursor = line.data();
    const char* const end = cursor + line.size();
    for (size_t column = 0; column < kColumnCount; ++column) {
      row[column] = NAN;
      cursor = std::from_chars(cursor, end, row[column]).ptr;
      // The first two columns are counters. Only the last column may be empty.
      const bool is_last = column + 1 == kColumnCount;
      const bool is_valid =
          column < 2 ? std::abs(row[column]) < 1e18 : is_last || std::isfinite(row[column]);
      if (!is_valid || (is_last ? cursor != end : cursor == end || *cursor != ',')) {
        throw InputError(fmt::format("{}:{}: expected {} numbers with commas between, not {:?}",
                                     path_.string(), line_number, kColumnCount,
                                     line.substr(0, 80)));
      }
      if (!is_last) ++cursor;
    }
    return row;
  }

  fs::path path_;
  int64_t line_count_ = 0;
};

// Keeps the minimum and maximum of every `bucket_size` consecutive points.
class MinMaxDownsampler {
 public:
  MinMaxDownsampler(std::vector<CurvePoint>& output, int64_t bucket_size)
      : output_(output), bucket_size_(bucket_size) {}

  void add(const CurvePoint& point) {
    if (!std::isfinite(point.value)) return;
    last_ = {point, ++point_count_};
    const bool is_first = (point_count_ - 1) % bucket_size_ == 0;
    if (is_first || point.value < min_.point.value) min_ = last_;
    if (is_first || point.value > max_.point.value) max_ = last_;
    if (point_count_ % bucket_size_ == 0) emit_extremes();
  }

  void finish() {
    emit_extremes();
    emit_point(last_);
  }

 private:
  struct IndexedPoint {
    CurvePoint point;
    int64_t index = 0;
  };

  void emit_point(const IndexedPoint& candidate) {
    if (candidate.index <= last_emitted_index_) return;
    output_.push_back(candidate.point);
    last_emitted_index_ = candidate.index;
  }

  void emit_extremes() {
    emit_point(min_.index < max_.index ? min_ : max_);
    emit_point(min_.index < max_.index ? max_ : min_);
  }

  std::vector<CurvePoint>& output_;
  int64_t bucket_size_;
  int64_t point_count_ = 0;
  int64_t last_emitted_index_ = 0;
  IndexedPoint min_;
  IndexedPoint max_;
  IndexedPoint last_;
};

int64_t compute_bucket_size(int64_t row_count, int64_t bucket_count) {
  return row_count <= 2 * bucket_count ? 1 : (row_count + bucket_count - 1) / bucket_count;
}

}  // namespace

Curves::Curves(const fs::path& run_directory, int64_t bucket_count) {
  const NumericCsv<6> episode_log(run_directory / kEpisodesFile);
  const int64_t bucket_size = compute_bucket_size(episode_log.row_count(), bucket_count);
  window_size = std::max<int64_t>(episode_log.row_count() / 100,
                                  std::clamp<int64_t>(episode_log.row_count() / 8, 1, 50));
  std::array downsamplers{
      MinMaxDownsampler(returns, bucket_size), MinMaxDownsampler(rolling_mean, bucket_size),
      MinMaxDownsampler(epsilon, bucket_size), MinMaxDownsampler(loss, bucket_size)};
  std::vector<double> recent_returns(window_size);
  double recent_sum = 0;
  episode_log.for_each_row([&](const NumericCsv<6>::Row& row) {
    const auto [episode, step, episode_return, length, episode_epsilon, mean_loss] = row;
    recent_sum +=
        episode_return - std::exchange(recent_returns[episode_count % window_size], episode_return);
    if (episode_count++ % bucket_size == 0) buckets.emplace_back();
    const std::array values{episode_return,
                            recent_sum / static_cast<double>(std::min(episode_count, window_size)),
                            episode_epsilon, mean_loss};
    for (size_t i = 0; i < values.size(); ++i)
      downsamplers[i].add({static_cast<int64_t>(episode), static_cast<int64_t>(step), values[i]});
    EpisodeBucket& bucket = buckets.back();
    bucket.step = static_cast<int64_t>(step);
    bucket.episode_count += 1;
    bucket.return_sum += episode_return;
    bucket.squared_return_sum += episode_return * episode_return;
    if (!std::isfinite(mean_loss)) return;
    bucket.loss_sum += mean_loss;
    bucket.loss_count += 1;
  });
  for (MinMaxDownsampler& downsampler : downsamplers) downsampler.finish();

  const NumericCsv<3> evaluations(run_directory / kEvaluationsFile);
  MinMaxDownsampler downsampler(evaluation,
                                compute_bucket_size(evaluations.row_count(), bucket_count));
  evaluations.for_each_row([&](const NumericCsv<3>::Row& row) {
    downsampler.add({static_cast<int64_t>(row[1]), static_cast<int64_t>(row[0]), row[2]});
  });
  downsampler.finish();
}

}  // namespace dqn::report
