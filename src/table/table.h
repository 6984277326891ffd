#pragma once

#include "core/error.h"
#include "table/column_formats.h"
#include "table/table_file.h"

namespace dqn {

// The first records of a file, as [record][column] cells.
using TableSample = std::vector<std::vector<std::string>>;

// Quotes and truncates a cell for an error message.
std::string quote_cell(std::string_view text);

// Quotes `text` as a CSV cell if needed. `escapes_formula` prefixes an apostrophe to text that a
// spreadsheet would evaluate; without it, the cell round-trips.
std::string escape_csv(std::string_view text, bool escapes_formula = true);

// Whether a file has been unlinked, as the temporary file of a DataFrame is.
bool is_anonymous_file(const std::filesystem::path& path);
// Returns the file's name for messages.
std::string get_display_name(const std::filesystem::path& path);

// The schema-independent part of a table reader: detects the separator and the decimal mark, skips
// malformed rows, and maps records to line numbers. Methods throw InputError unless noted.
class Table {
 public:
  using Cells = TableFile::Cells;
  using RecordCallback = std::function<void(int64_t record, Cells cells)>;

  struct Config {
    std::string flag_prefix;      // prefix of the format options: "--data"
    std::string name;             // for messages: "a log"
    std::string mismatch_reason;  // for messages: why a file that scores 0 is rejected
    int64_t max_columns = 0;
    // Scores how well a sample matches the expected table; 0 rejects it.
    std::function<int64_t(const TableSample&)> score_sample;
    // Optional: returns a more specific error than `mismatch_reason` for a rejected sample.
    std::function<std::optional<TableError>(const TableSample&)> diagnose_sample;
  };
  Table(const std::filesystem::path& path, TableFile::Settings settings,
        std::string_view decimal_option, Config config);

  // Split at the highest-scoring separator. All its rows have the same length.
  [[nodiscard]] const TableSample& sample() const { return sample_; }
  // Returns an approximate lower bound.
  [[nodiscard]] double estimate_record_count() const;

  // Calls `callback` with `column_count` + 1 cells for each nonempty record from `first_record` on.
  void read_records(int64_t first_record, int64_t column_count, const RecordCallback& callback);
  // Skips a row shorter than earlier ones and returns false. Throws TableError for extra cells.
  bool check_cell_count(int64_t record, Cells cells);

  // An ambiguous column uses the other columns' decimal mark, else `*mark`, else a point unless the
  // separator is ';' or it has commas. Sets `*mark` to the file's mark if known. Throws TableError.
  [[nodiscard]] std::vector<std::vector<double>> resolve_numbers(std::span<NumberColumn> columns,
                                                                 char* mark = nullptr) const;

  // Returns the first of these consecutive records that is not on the line after its predecessor.
  [[nodiscard]] std::optional<int64_t> find_line_gap(std::span<const int64_t> record_ids) const;

  void skip_record(int64_t record, std::string reason);
  // Returns one message per skipped record, up to kMaxListedSkips, and a count of the remainder.
  [[nodiscard]] std::vector<std::string> format_skipped();
  // Returns "FILE, line 7: MESSAGE".
  [[nodiscard]] std::string format_error(TableError error) const;

 private:
  Cells drop_padding(Cells cells);
  TableSample read_sample(char separator);

  std::string display_name_;
  char decimal_mark_;  // 0 for "auto"
  Config config_;
  TableFile file_;
  char separator_ = ',';
  TableSample sample_;
  bool has_complete_row_ = false;
  std::vector<std::pair<int64_t, std::string>> skipped_records_;
  int64_t skip_count_ = 0;
  std::vector<std::string_view> unpadded_cells_;
};

}  // namespace dqn
