#include "tasks/offline/log_rows.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>

#include "core/machine.h"
#include "core/text.h"
#include "env/parts.h"

namespace dqn {
namespace {

using Cells = Table::Cells;

constexpr int64_t kMaxCategories = 1000;

// Stricter than is_missing_value: "none" and "NA" can be valid labels.
bool is_missing_label(std::string_view text) {
  if (text.size() > 4) return false;
  const std::string token = to_lower_case(text);
  return token.empty() || token == "nan" || token == "null" || token == "#n/a";
}

// Reorders [x0, next0, x1, next1, ...] to [x0, x1, ..., next0, next1, ...].
template <class T>
std::vector<T> deinterleave_pairs(const std::vector<T>& pairs) {
  std::vector<T> result(pairs.size());
  for (size_t i = 0; i < pairs.size(); ++i) result[i / 2 + i % 2 * (pairs.size() / 2)] = pairs[i];
  return result;
}

// Accumulates the cells of each column, then resolves their formats and categories.
class RowReader {
 public:
  RowReader(LogRows& rows, const LogConfig& config, const LogColumns::Request& request)
      : rows_(rows),
        columns_(rows.columns),
        config_(config),
        request_(request),
        stride_(columns_.has_next_observations() ? 2 : 1),
        numbers_(kFirstInput + columns_.inputs.size()),
        label_columns_(columns_.inputs.size()),
        missing_cells_(columns_.inputs.size()),
        has_value_(columns_.inputs.size()),
        previous_record_(columns_.first_record - 1) {
    // Each input is held as parsed, as sorted and in replay; 120 bytes cover the role columns.
    const double row_bytes = 20 * static_cast<double>(stride_ * columns_.inputs.size()) + 120;
    max_rows_ = get_usable_memory_bytes() / row_bytes;
    check_memory(rows.source.get_first_table().estimate_record_count(), columns_.header_record);
    rows.masks.resize(columns_.masks.size());
    if (request.has_decisions) return;
    rows.identifier_columns = columns_.unused;
    for (const auto role : {kEpisode, kStep, kTime}) {
      if (const auto column = columns_.by_role[role]) rows.identifier_columns.push_back(*column);
    }
    std::ranges::sort(rows.identifier_columns);
  }

  void add_record(int64_t record, Cells cells) {
    // Dropping a row would misalign the output actions with all later input rows.
    if (!request_.has_decisions && std::exchange(previous_record_, record) + 1 != record)
      throw TableError{record - 1, "the row is empty; fill it in or remove it"};
    if (is_annotation(cells)) {
      rows_.source.skip_record(record, "it is a header or a footer, not a data row");
      return;
    }
    if (short_row_ &&
        LogSource::get_file_index(short_row_.record) == LogSource::get_file_index(record))
      throw make_short_row_error();
    if (!rows_.source.check_cell_count(record, cells)) {
      const auto missing_cell = std::ranges::find(cells, nullptr, &std::string_view::data);
      short_row_ = {record, columns_.names[missing_cell - cells.begin()]};
      if (!request_.has_decisions) throw make_short_row_error();
      return;
    }
    if (rows_.size() % 65536 == 0) check_memory(static_cast<double>(rows_.size()), record);
    rows_.records.push_back(record);
    const bool has_action = !request_.has_decisions || add_decision(record, cells);
    if (request_.needs_order) add_position(record, cells, has_action && request_.has_decisions);
    add_observation(record, cells, has_action);
    if (request_.has_decisions) return;
    if (request_.reads_played_actions) {
      const std::string_view action = get_cell(cells, kAction);
      rows_.played_actions.add_label(is_missing_label(action) ? "" : action);
    }
    for (const int64_t column : rows_.identifier_columns)
      rows_.identifiers += ',' + escape_csv(cells[column]);
    rows_.identifier_ends.push_back(rows_.identifiers.size());
  }

  void finalize_columns() {
    const LogSchema* schema = request_.schema;
    if (rows_.records.empty()) throw columns_.make_error("no row follows this header");
    if (!request_.has_decisions && columns_.names.size() == 1) {
      if (const auto record = rows_.source.get_first_table().find_line_gap(rows_.records))
        throw TableError{*record, "the previous line is empty: a missing cell in the only column"};
    }
    rows_.decimal_mark = schema != nullptr ? schema->decimal_mark : '\0';
    auto values = rows_.source.get_first_table().resolve_numbers(numbers_, &rows_.decimal_mark);
    rows_.rewards = std::move(values[kRewards]);
    rows_.propensities = std::move(values[kPropensities]);
    rows_.steps = std::move(values[kSteps]);
    rows_.times = std::move(values[kTimes]);
    if (request_.needs_order && columns_.has_dates) {
      const std::vector<int64_t> times = dates_.resolve_values(config_.data_dates, "--data-dates");
      rows_.times.assign(times.begin(), times.end());
    }
    std::vector<LogColumns::InputColumn> kept_columns;
    for (size_t i = 0; i < label_columns_.size(); ++i) {
      LogColumns::InputColumn& column = columns_.inputs[i];
      if (has_value_[i] == 0 && schema == nullptr) {
        columns_.unused.push_back(column.column);
        continue;
      }
      const char* hint =
          schema != nullptr ? "; fill it in" : "; fill it in, or pass --data-columns ignore=NAME";
      if (missing_cells_[i])
        throw make_missing_error(missing_cells_[i].record, column.column, hint);
      if (column.is_category && schema == nullptr) find_categories(label_columns_[i], column.field);
      rows_.inputs.push_back(column.is_category ? encode_labels(label_columns_[i], column.field)
                                                : std::move(values[kFirstInput + i]));
      label_columns_[i] = {};
      kept_columns.push_back(column);
    }
    if (kept_columns.empty()) throw columns_.make_error("every observation column is empty");
    columns_.inputs = std::move(kept_columns);
    if (stride_ == 1) return;
    for (auto& values : rows_.inputs) values = deinterleave_pairs(values);
    for (auto& mask : rows_.masks) mask = deinterleave_pairs(mask);
  }

 private:
  using enum LogColumns::Role;
  // Indexes into numbers_.
  enum Slot : uint8_t { kRewards, kPropensities, kSteps, kTimes, kFirstInput };

  void check_memory(double row_count, int64_t record) const {
    if (row_count <= max_rows_) return;
    throw TableError{record, fmt::format("the log has at least {:.3g} rows, but memory holds only "
                                         "{:.3g} rows of this width; train on a subset",
                                         row_count, max_rows_)};
  }

  TableError make_short_row_error() const {
    return {short_row_.record, fmt::format("the row ends before {}", quote_cell(short_row_.text))};
  }

  // Matches a repeated header and, if the log has actions, a units row, a total or a footer.
  bool is_annotation(Cells cells) const {
    const auto first_cell = *std::ranges::find_if(cells, std::not_fn(&std::string_view::empty));
    if (is_quantity(first_cell)) return false;
    if (std::ranges::equal(cells.first(columns_.names.size()), columns_.names)) return true;
    if (!request_.has_decisions) return false;
    if (!get_cell(cells, kAction).empty())
      return !is_missing_value(get_cell(cells, kReward)) &&
             std::ranges::none_of(cells, is_quantity);
    const auto filled_count = std::ranges::count_if(cells, std::not_fn(&std::string_view::empty));
    const std::string token = to_lower_case(first_cell);
    return 2 * filled_count < std::ssize(columns_.names) || token.starts_with("total") ||
           token.starts_with("sum") || token.starts_with("average");
  }

  std::string_view get_cell(Cells cells, LogColumns::Role role) const {
    const auto column = columns_.by_role[role];
    return column ? cells[*column] : std::string_view();
  }

  TableError make_missing_error(int64_t record, int64_t column, std::string_view hint = "") const {
    return {record, fmt::format("the cell in the column {} is missing{}",
                                quote_cell(columns_.names[column]), hint)};
  }

  std::string_view require_cell(int64_t record, Cells cells, int64_t column) const {
    if (is_missing_label(cells[column])) throw make_missing_error(record, column);
    return cells[column];
  }

  TableError make_type_error(int64_t record, int64_t column, std::string_view text,
                             std::string_view expected) const {
    if (is_missing_value(text)) return make_missing_error(record, column);
    return {record, fmt::format("the column {} has {}, which is not {}",
                                quote_cell(columns_.names[column]), quote_cell(text), expected)};
  }

  void add_number(Slot slot, LogColumns::Role role, int64_t record, Cells cells) {
    const auto column = columns_.by_role[role];
    if (!column) return;
    const Number number = parse_quantity(cells[*column]);
    if (!number.is_valid() || std::abs(number.get_value()) > 1e30)
      throw make_type_error(record, *column, cells[*column], "a number under 1e30");
    numbers_[slot].add_cell(number, record, cells[*column]);
  }

  uint8_t parse_flag(int64_t record, Cells cells, int64_t column) const {
    const std::string_view text = cells[column];
    const double value = parse_quantity(text).get_value();
    if (value == 0 || value == 1) return static_cast<uint8_t>(value);
    const std::string token = to_lower_case(text);
    if (token == "yes" || token == "y" || token == "t") return 1;
    if (token == "no" || token == "n" || token == "f") return 0;
    throw make_type_error(record, column, text, "true or false");
  }

  // Returns whether the row has an action.
  bool add_decision(int64_t record, Cells cells) {
    if (is_missing_label(get_cell(cells, kAction)) && is_missing_value(get_cell(cells, kReward))) {
      rows_.actions.add_label("");
      numbers_[kRewards].add_cell({}, record, "");
      if (columns_.by_role[kPropensity]) numbers_[kPropensities].add_cell({}, record, "");
      return false;
    }
    rows_.actions.add_label(require_cell(record, cells, columns_.by_role[kAction].value_or(0)));
    add_number(kRewards, kReward, record, cells);
    add_number(kPropensities, kPropensity, record, cells);
    return true;
  }

  // Reads the columns that determine a row's episode and its position in that episode.
  void add_position(int64_t record, Cells cells, bool requires_flags) {
    if (const auto episode = columns_.by_role[kEpisode])
      rows_.episodes.add_label(require_cell(record, cells, *episode));
    for (const auto& [role, flags] :
         {std::pair(kTerminated, &rows_.terminated), std::pair(kTruncated, &rows_.truncated)}) {
      if (const auto column = columns_.by_role[role])
        flags->push_back(
            !requires_flags && cells[*column].empty() ? 0 : parse_flag(record, cells, *column));
    }
    add_number(kSteps, kStep, record, cells);
    const std::optional<int64_t> column = columns_.by_role[kTime];
    if (column && columns_.has_dates) {
      const std::optional<ParsedTime> parsed = parse_time(cells[*column]);
      if (!parsed) throw make_type_error(record, *column, cells[*column], "a date or time");
      dates_.add_cell(*parsed, record, cells[*column]);
    } else if (!columns_.by_role[kStep]) {
      add_number(kTimes, kTime, record, cells);
    }
  }

  // Where the next observation is absent, the row's own observation is stored in its slot.
  void add_observation(int64_t record, Cells cells, bool has_action) {
    const auto has_next_cell = [&](const LogColumns::InputColumn& input) {
      return !input.next_column || !is_missing_label(cells[*input.next_column]);
    };
    bool has_next = false;
    if (stride_ == 2) {
      has_next = has_action && (rows_.terminated.empty() || rows_.terminated.back() == 0) &&
                 std::ranges::all_of(columns_.inputs, has_next_cell) &&
                 std::ranges::all_of(columns_.masks, has_next_cell);
      rows_.has_next.push_back(has_next ? 1 : 0);
    }
    for (size_t pass = 0; pass < stride_; ++pass) {
      const auto get_column = [&](const LogColumns::InputColumn& input) {
        return pass == 1 && has_next ? input.next_column.value_or(input.column) : input.column;
      };
      for (size_t i = 0; i < label_columns_.size(); ++i) {
        const int64_t column = get_column(columns_.inputs[i]);
        add_input(i, record, column, cells[column]);
      }
      for (size_t i = 0; i < rows_.masks.size(); ++i) {
        const int64_t column = get_column(columns_.masks[i]);
        rows_.masks[i].push_back(
            !has_action && cells[column].empty() ? 1 : parse_flag(record, cells, column));
      }
    }
  }

  void add_input(size_t i, int64_t record, int64_t column, std::string_view text) {
    const bool is_category = columns_.inputs[i].is_category;
    const Number number = is_category ? Number() : parse_quantity(text);
    if (is_category ? is_missing_label(text) : !number.is_valid() && is_missing_value(text)) {
      missing_cells_[i].set_once(record, text);
      return;
    }
    has_value_[i] = 1;
    if (!is_category) {
      // A policy of format 4 or older may have been trained on the number in "NYC 1".
      const bool is_label = (text.front() > '9' || text.back() > '9') && has_unknown_unit(text) &&
                            !request_.is_migrated();
      if (!number.is_valid() || is_label || std::abs(number.get_value()) > 1e30)
        throw make_type_error(record, column, text,
                              "a number under 1e30; for labels, pass --data-columns category=NAME");
      numbers_[kFirstInput + i].add_cell(number, record, text);
      return;
    }
    label_columns_[i].add_label(text);
    if (std::ssize(label_columns_[i].labels) <= kMaxCategories || request_.schema != nullptr)
      return;
    throw TableError{
        record,
        fmt::format("the column {} has over {} distinct labels, such as {}; {}",
                    quote_cell(columns_.names[column]), kMaxCategories, quote_cell(text),
                    text.starts_with('[') ? "split the list into one column per element"
                                          : "exclude it with --data-columns ignore=NAME, or pass "
                                            "episode=NAME if it identifies the episodes")};
  }

  // Integer codes keep their values, so that exported policies accept them unchanged.
  void find_categories(const LabelColumn& column, Field& field) {
    std::set<int64_t> codes;
    bool has_leading_zero = false;
    const bool are_codes = std::ranges::all_of(column.labels, [&](const std::string& label) {
      const auto code = parse_code(label);
      codes.insert(code.value_or(0));
      has_leading_zero |= label.size() > 1 && label[0] == '0' && std::isdigit(label[1]) != 0;
      return code.has_value();
    });
    // 1 and 1.0 are one code, but 1 and 01 are two labels.
    const bool are_distinct = !has_leading_zero || codes.size() == column.labels.size();
    if (are_codes && are_distinct && *codes.rbegin() - *codes.begin() < kMaxCategories) {
      field.first = *codes.begin();
      field.categories = *codes.rbegin() - field.first + 1;
      for (int64_t code = field.first; code < *codes.rbegin(); ++code) {
        if (!codes.contains(code)) rows_.unseen_codes[field.name].push_back(code);
      }
      return;
    }
    field.labels = column.labels;
    std::ranges::sort(field.labels, {}, to_lower_case);
    field.first = 0;
    field.categories = std::ssize(field.labels);
  }

  std::vector<double> encode_labels(const LabelColumn& column, const Field& field) const {
    const LogSchema default_schema;
    const LogSchema& schema = request_.schema != nullptr ? *request_.schema : default_schema;
    std::vector<double> encodings;
    try {
      for (const std::string& label : column.labels)
        encodings.push_back(schema.encode_cell(field, label));
    } catch (const InputError& error) {
      const size_t index = std::ranges::find(column.codes, encodings.size()) - column.codes.begin();
      throw TableError{rows_.records[index / stride_], error.what()};
    }
    std::vector<double> values(column.codes.size());
    for (size_t i = 0; i < values.size(); ++i) values[i] = encodings[column.codes[i]];
    return values;
  }

  LogRows& rows_;
  LogColumns& columns_;
  const LogConfig& config_;
  const LogColumns::Request& request_;
  size_t stride_;  // 2 if values and next values are interleaved, else 1
  double max_rows_ = 0;
  std::vector<NumberColumn> numbers_;
  TimeColumn dates_;
  // These three are indexed by input column.
  std::vector<LabelColumn> label_columns_;
  std::vector<FirstOccurrence> missing_cells_;
  std::vector<uint8_t> has_value_;
  FirstOccurrence short_row_;  // allowed only as a file's last row
  int64_t previous_record_;
};

LogColumns find_columns(const LogSource& source, const LogColumns::Request& request) try {
  return {source.get_first_table().sample(), request};
} catch (const TableError& error) {
  throw InputError(source.format_error(error));
}

}  // namespace

void LabelColumn::add_label(std::string_view text) {
  if (text.empty()) {
    codes.push_back(kNone);
  } else if (!codes.empty() && codes.back() != kNone && labels[codes.back()] == text) {
    codes.push_back(codes.back());
  } else {
    const auto [entry, is_new] = indexes_.try_emplace(get_label_key(text), labels.size());
    if (is_new) labels.emplace_back(text);
    // Prefer the spelling without a trailing period.
    if (labels[entry->second].size() > text.size()) labels[entry->second] = text;
    codes.push_back(entry->second);
  }
}

LogRows::LogRows(const LogConfig& config, const LogColumns::Request& request)
    : source(config, request), columns(find_columns(source, request)) {
  try {
    RowReader reader(*this, config, request);
    source.read_records(columns, std::bind_front(&RowReader::add_record, &reader));
    reader.finalize_columns();
  } catch (const TableError& error) {
    throw make_error(error);
  }
}

std::vector<std::byte> LogRows::encode_observations(const Spec& spec,
                                                    std::span<const int64_t> rows) const {
  const int64_t row_bytes = spec.observation_bytes();
  std::vector<std::byte> bytes(rows.size() * row_bytes);
  for (const Part& part : get_parts(spec)) {
    const int64_t code_count = part.is_bytes() ? 256 : part.categories;
    for (int64_t i = 0; i < part.size; ++i) {
      const std::vector<double>& values = inputs[part.offset + i];
      std::byte* output = bytes.data() + part.byte_offset + i * (part.is_bytes() ? 1 : 4);
      for (const int64_t row : rows) {
        const auto value = static_cast<float>(values[row]);
        const double code_index = values[row] - static_cast<double>(part.first_category);
        if (code_count > 0 && (code_index < 0 || code_index >= static_cast<double>(code_count) ||
                               code_index != std::round(code_index))) {
          const std::string& name = columns.names[columns.inputs[part.offset + i].column];
          throw make_error({records[row % size()],
                            fmt::format("the column {} has {}, expected an integer from {} to {}",
                                        quote_cell(name), values[row], part.first_category,
                                        part.first_category + code_count - 1)});
        }
        if (part.is_bytes()) {
          *output = static_cast<std::byte>(static_cast<uint8_t>(value));
        } else {
          std::memcpy(output, &value, sizeof value);
        }
        output += row_bytes;
      }
    }
  }
  return bytes;
}

}  // namespace dqn
