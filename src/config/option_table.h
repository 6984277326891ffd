#pragma once

#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "config/options.h"

namespace dqn {

constexpr const char* kAuto = "auto";

// The values that an option accepts.
struct OptionRule {
  double low = 0;
  double high = 0;  // Equals `low` if there is no range.
  bool is_low_inclusive = true;
  std::vector<std::string> choices;
  bool allows_auto = false;     // kAuto is accepted, and stored as nullopt.
  std::string file_suffix;      // File names with this suffix are accepted besides `choices`.
  bool is_data_file = false;    // Names a task's data file, and thereby selects the task.
  bool describes_data = false;  // Specifies how to parse that particular file.
  bool is_eval_option = false;  // Accepted by `dqn eval`; implied by the two flags above.
};

// One row of option_rows.inc, for code that handles options generically.
struct OptionRow {
  template <class... T>
  using MemberPointer = std::variant<T Options::*...>;

  std::string name;
  std::string_view section;
  std::string_view help;
  OptionRule rule;
  MemberPointer<bool, int64_t, double, std::string, Options::LayerWidths, std::optional<bool>,
           std::optional<int64_t>, std::optional<double>>
      member;

  // Parses and validates `text` in command-line syntax.
  void set_value(Options& options, std::string_view text) const;
  // The value in command-line syntax; nullopt if the option is unset.
  [[nodiscard]] std::optional<std::string> get_value(const Options& options) const;
  // Only for string options.
  [[nodiscard]] std::string& get_string_member(Options& options) const;
  void copy_value(const Options& source, Options& destination) const;

  // E.g. "a whole number from 1 to 4096".
  [[nodiscard]] std::string describe_accepted_values() const;
  // The help text, followed by the accepted values and the default.
  [[nodiscard]] std::string format_help() const;
  [[nodiscard]] bool may_change_on_resume() const;
  // Whether the value may be a file path.
  [[nodiscard]] bool is_path() const;
  // E.g. "--batch-size".
  [[nodiscard]] std::string get_flag() const;
};

std::span<const OptionRow> get_option_rows();

// The rows with `is_data_file`, and the first nonempty value among them (else empty).
std::vector<const OptionRow*> get_data_file_rows();
std::string get_data_file(const Options& options);

// Throws InputError, suggesting the nearest name, if `name` is unknown.
const OptionRow& get_option_row(std::string_view name);

struct Setting {
  std::string name;
  std::string value;
  std::string origin;  // Prefix of error messages, e.g. "file.toml:3".
};

bool has_data_file_setting(std::span<const Setting> settings);

// Applies a preset, a file or the flags. Setting one of two exclusive options unsets the other.
void apply_settings(Options& options, std::span<const Setting> settings);

}  // namespace dqn
