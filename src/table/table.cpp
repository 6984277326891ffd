#include "table/table.h"

#include <fmt/format.h>

#include <algorithm>

namespace dqn {
namespace {

constexpr int64_t kSampleRecords = 300;
// DuckDB's scan time grows with the column count, so a wider sample is read only if this overflows.
constexpr int64_t kInitialMaxColumns = 256;
constexpr int64_t kMaxListedSkips = 100;

// For a file's last record: DuckDB returns everything after an unclosed quote as one cell, whose
// later lines then contain a full row's separators.
bool has_unclosed_quote(Table::Cells cells, char separator) {
  size_t last = cells.size() - 1;
  while (last > 0 && cells[last].data() == nullptr) --last;
  const size_t line_break = cells[last].find('\n');
  if (line_break == std::string::npos) return false;
  return last + 2 < cells.size() ||
         std::ranges::count(cells[last].substr(line_break), separator) + 2 >= std::ssize(cells);
}

}  // namespace

std::string quote_cell(std::string_view text) {
  constexpr size_t kMaxLength = 60;
  return fmt::format("{:?}{}", text.substr(0, kMaxLength), text.size() > kMaxLength ? "..." : "");
}

std::string escape_csv(std::string_view text, bool escapes_formula) {
  const bool is_formula = escapes_formula && text.find_first_of("=+-@\t\r") == 0 &&
                          text.find_first_not_of("+-.0123456789") != std::string::npos;
  const std::string cell = (is_formula ? "'" : "") + std::string(text);
  return text.find_first_of(",;\t|\"\r\n") == std::string::npos ? cell : quote_sql(cell, '"');
}

bool is_anonymous_file(const std::filesystem::path& path) {
  std::error_code error;
  return std::filesystem::hard_link_count(path, error) == 0;
}

std::string get_display_name(const std::filesystem::path& path) {
  return is_anonymous_file(path) ? "the data as CSV" : path.string();
}

Table::Table(const std::filesystem::path& path, TableFile::Settings settings,
             std::string_view decimal_option, Config config)
    : display_name_(get_display_name(path)),
      decimal_mark_(decimal_option == "auto"    ? '\0'
                    : decimal_option == "point" ? '.'
                                                : ','),
      config_(std::move(config)),
      file_(path, std::move(settings)) {
  const bool is_csv = file_.get_syntax() == FileFormat::kCsv;
  char best_separator = ',';
  int64_t best_score = 0;
  for (const char separator : std::string_view(is_csv ? ",;\t| " : ",")) {
    if (separator == ' ' && best_score > 0) break;
    if (const int64_t score = config_.score_sample(read_sample(separator)); score > best_score) {
      best_score = score;
      best_separator = separator;
    }
  }
  sample_ = read_sample(best_separator);
  if (best_score > 0) return;
  if (sample_.empty()) throw InputError(format_error({0, "the file is empty"}));
  const std::string json_text = "JSON, perhaps a server's error response, not " + config_.name;
  if (file_.get_syntax() == FileFormat::kJson)
    throw InputError(fmt::format("{}, line 1: this is {}: {}", display_name_, json_text,
                                 config_.mismatch_reason));
  for (const char separator : std::string_view(config_.diagnose_sample ? ";\t," : "")) {
    if (const auto error = config_.diagnose_sample(read_sample(separator)))
      throw InputError(format_error(*error));
  }
  const std::string& first_cell = sample_[0][0];
  std::string description = fmt::format("not {}: {}", config_.name, config_.mismatch_reason);
  if (first_cell.starts_with('<') && sample_[0][1].empty())
    description = "a web page, not " + config_.name;
  if (first_cell.starts_with('{') || first_cell.starts_with('[')) description = json_text;
  throw InputError(format_error({0, fmt::format("the file begins with {}; this is {}",
                                                quote_cell(first_cell), description)}));
}

// Space-aligned columns are separated by runs of spaces, which produce empty cells.
Table::Cells Table::drop_padding(Cells cells) {
  if (separator_ != ' ') return cells;
  unpadded_cells_.assign(cells.size(), {});
  std::ranges::remove_copy(cells, unpadded_cells_.begin(), std::string_view());
  return unpadded_cells_;
}

TableSample Table::read_sample(char separator) {
  TableSample sample;
  for (const int64_t column_count : {kInitialMaxColumns, config_.max_columns + 1}) {
    sample.clear();
    bool is_truncated = false;
    file_.read_records(separator_ = separator, column_count, [&](int64_t record, Cells cells) {
      is_truncated |= !cells.back().empty();
      cells = drop_padding(cells);
      sample.emplace_back(cells.begin(), cells.end());
      return record + 1 < kSampleRecords;
    });
    if (!is_truncated) break;
  }
  return sample;
}

double Table::estimate_record_count() const {
  double byte_count = 0;
  for (const auto& row : sample_) {
    for (const std::string& cell : row) byte_count += cell.empty() ? 0 : 1 + std::ssize(cell);
  }
  // The factor 1.5 keeps the estimate low: later lines often have longer numbers.
  return file_.estimate_record_count(1.5 * byte_count / static_cast<double>(sample_.size()));
}

void Table::read_records(int64_t first_record, int64_t column_count,
                         const RecordCallback& callback) {
  int64_t unclosed_record = -1;
  const int64_t raw_count = separator_ == ' ' ? std::ssize(sample_.front()) : column_count + 1;
  file_.read_records(separator_, raw_count, [&](int64_t record, Cells cells) {
    cells = drop_padding(cells).first(column_count + 1);
    unclosed_record = has_unclosed_quote(cells, separator_) ? record : -1;
    if (record >= first_record && !std::ranges::all_of(cells, &std::string_view::empty))
      callback(record, cells);
    return true;
  });
  if (unclosed_record >= 0 && file_.get_syntax() == FileFormat::kCsv)
    throw InputError(format_error({unclosed_record, "a quote is never closed"}));
}

bool Table::check_cell_count(int64_t record, Cells cells) {
  const size_t column_count = cells.size() - 1;
  if (!cells.back().empty()) {
    throw TableError{record, fmt::format("the row has more than the {} cells of the header; quote "
                                         "any value that contains the separator",
                                         column_count)};
  }
  // A truncated download may end in the middle of a number.
  const bool is_complete = cells[column_count - 1].data() != nullptr;
  has_complete_row_ |= is_complete;
  if (is_complete || !has_complete_row_) return true;
  skip_record(record, "it has fewer cells than the previous rows, and may be truncated");
  return false;
}

std::vector<std::vector<double>> Table::resolve_numbers(std::span<NumberColumn> columns,
                                                        char* mark) const {
  char file_mark = 0;
  for (const NumberColumn& column : columns)
    file_mark = file_mark != 0 ? file_mark : column.detect_mark();
  if (file_mark == 0 && file_.get_syntax() != FileFormat::kCsv) file_mark = '.';
  if (mark != nullptr) {
    file_mark = file_mark != 0 ? file_mark : *mark;
    *mark = decimal_mark_ != 0 ? decimal_mark_ : file_mark;
  }
  std::vector<std::vector<double>> values;
  for (NumberColumn& column : columns) {
    char column_mark = column.detect_mark();
    if (decimal_mark_ != 0) column_mark = decimal_mark_;
    if (column_mark == 0) column_mark = file_mark;
    if (column_mark == 0 && separator_ != ';' && !column.has_comma()) column_mark = '.';
    values.push_back(column.resolve_values(column_mark, config_.flag_prefix + "-decimal"));
  }
  return values;
}

std::optional<int64_t> Table::find_line_gap(std::span<const int64_t> record_ids) const {
  const std::vector<int64_t> line_numbers = file_.find_lines(record_ids);
  for (size_t i = 1; i < line_numbers.size(); ++i) {
    if (line_numbers[i] != line_numbers[i - 1] + 1) return record_ids[i];
  }
  return std::nullopt;
}

void Table::skip_record(int64_t record, std::string reason) {
  if (++skip_count_ <= kMaxListedSkips) skipped_records_.emplace_back(record, std::move(reason));
}

std::vector<std::string> Table::format_skipped() {
  std::ranges::sort(skipped_records_);
  std::vector<int64_t> record_ids(skipped_records_.size());
  for (size_t i = 0; i < record_ids.size(); ++i) record_ids[i] = skipped_records_[i].first;
  std::vector<std::string> messages;
  for (const std::string& location : file_.format_locations(record_ids)) {
    messages.push_back(fmt::format("{}, {}: skipped, since {}", display_name_, location,
                                   skipped_records_[messages.size()].second));
  }
  if (const int64_t excess = skip_count_ - std::ssize(messages); excess > 0)
    messages.push_back(fmt::format("{}: {} more rows were skipped", display_name_, excess));
  return messages;
}

std::string Table::format_error(TableError error) const {
  const int64_t other_record = error.other_record.value_or(0);
  auto locations = file_.format_locations(
      std::array{std::min(other_record, error.record), std::max(other_record, error.record)});
  if (other_record > error.record) std::swap(locations[0], locations[1]);
  if (error.other_record) error.message.replace(error.message.rfind("{}"), 2, locations[0]);
  return fmt::format("{}, {}: {}", display_name_, locations[1], error.message);
}

}  // namespace dqn
