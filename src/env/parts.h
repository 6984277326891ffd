#pragma once

#include <algorithm>
#include <optional>
#include <string_view>

#include "config/config.h"
#include "env/environment.h"

namespace dqn {

struct ImageShape {
  int64_t frame_count = 1;
  int64_t channel_count = 1;
  int64_t height = 0;
  int64_t width = 0;
  bool channels_last = false;
};

// Returns nullopt unless a frame has rank 2 or 3. The first dimension is the frame count if
// `is_stacked` or if `shape` has rank 4.
std::optional<ImageShape> infer_image_layout(std::span<const int64_t> shape, bool is_stacked,
                                             ChannelOrder channel_order);

// A contiguous range of an observation's elements with one type and one input encoding.
struct Part {
  enum class Kind : uint8_t {
    numbers,     // standardised
    categories,  // embedded; integers starting at `first_category`
    image,       // convolved
  };
  Kind kind = Kind::numbers;
  std::string name;
  int64_t offset = 0;  // index of the first element in the flat observation
  int64_t byte_offset = 0;
  int64_t size = 0;
  std::vector<int64_t> shape;  // of an array that may be an image
  int64_t first_input = 0;     // index in the first layer's inputs; each category is one input
  int64_t categories = 0;
  int64_t first_category = 0;
  int64_t max_byte_value = 0;  // the byte value that is scaled to 1; 0 for a float part
  ImageShape image;
  int64_t frame_count = 1;  // one image part covers a whole stack; size and offsets are of frame 0

  [[nodiscard]] bool is_bytes() const { return max_byte_value > 0; }
  [[nodiscard]] int64_t input_count() const { return size * std::max<int64_t>(categories, 1); }
  [[nodiscard]] bool is_category(float value) const {
    return value >= static_cast<float>(first_category) &&
           value < static_cast<float>(first_category + categories) &&
           value == static_cast<float>(static_cast<int64_t>(value));
  }
};

// All parts in memory order. The network's layout decides later which of them are images.
std::vector<Part> get_parts(const Spec& spec);

std::vector<Part> merge_adjacent_parts(std::span<const Part> parts);

inline int64_t count_inputs(std::span<const Part> parts) {
  return parts.empty() ? 0 : parts.back().first_input + parts.back().input_count();
}

// A user-visible part: a Field, or a leaf of a Dict or Tuple space with its keys joined by dots.
struct NamedPart {
  std::string name;
  std::vector<int64_t> shape;
  std::string dtype;
};
// The parts of one frame in memory order; empty if the observation is a single array.
std::vector<NamedPart> get_named_parts(const Spec& spec);

// For error messages. Specs with equal descriptions are compatible with the same network.
std::string describe_spaces(const Spec& spec);

// Detects non-finite values and out-of-range discrete values in an observation.
class ObservationValidator {
 public:
  // If `is_flat`, a mixed observation is passed as all floats, as in exported policies.
  explicit ObservationValidator(const Spec& spec, bool is_flat = false);

  // Returns a description such as "an observation with nan at index 2", or nullopt if it is valid.
  [[nodiscard]] std::optional<std::string> find_error(std::span<const std::byte> observation) const;

 private:
  std::vector<Part> float_parts_;
  std::vector<Part> discrete_parts_;
};

}  // namespace dqn
