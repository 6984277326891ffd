#pragma once

#include <map>
#include <optional>
#include <set>

#include "core/file_descriptor.h"
#include "table/database.h"
#include "table/file_format.h"

namespace dqn {

// Reads a CSV, JSON or Parquet file as text cells through DuckDB. Record 0 of a JSON or Parquet
// file holds the column names, flattened: a fixed-length numeric list becomes NAME_0, NAME_1, ...,
// and a struct NAME.KEY. Its zoned times become UTC, and its durations seconds. Throws InputError.
class TableFile {
 public:
  struct Settings {
    std::string encoding;
    std::string encoding_flag;          // the option that sets `encoding`, for messages
    std::set<std::string> raw_columns;  // in lower case; not flattened or converted
    // Extra constant columns (name, value), from the directories of a partitioned dataset.
    std::vector<std::pair<std::string, std::string>> partition;
  };
  TableFile(const std::filesystem::path& path, Settings settings);

  using Cells = std::span<const std::string_view>;
  // Receives the 0-based record index and the trimmed cells. Returns false to stop reading.
  using RecordCallback = std::function<bool(int64_t record, Cells cells)>;

  // Truncates records to `column_count` cells, or pads them with null data(). Skips empty lines.
  void read_records(char separator, int64_t column_count, const RecordCallback& callback);

  [[nodiscard]] FileFormat::Syntax get_syntax() const { return format_.syntax; }
  // Returns an approximate lower bound, assuming `line_bytes` bytes per CSV line.
  [[nodiscard]] double estimate_record_count(double line_bytes) const;

  // Returns the line numbers of ascending `record_ids` from the latest read of a CSV file.
  [[nodiscard]] std::vector<int64_t> find_lines(std::span<const int64_t> record_ids) const;
  // Like find_lines, but for any format and as text: "line 7" or "row 7".
  [[nodiscard]] std::vector<std::string> format_locations(
      std::span<const int64_t> record_ids) const;

 private:
  bool is_csv() const { return format_.syntax == FileFormat::kCsv; }
  std::string get_sql_path() const;
  void find_typed_columns();
  void add_column(const std::string& name, std::string expression, std::string type);
  std::string make_csv_query(int64_t column_count, std::string_view dialect) const;
  // `csv_error` is the error_type in DuckDB's reject_errors table.
  [[noreturn]] void throw_error(std::string_view message, std::string_view csv_error = {},
                                std::string_view line = {}) const;
  void diagnose_csv(int64_t column_count, const std::string& dialect,
                    std::string_view message) const;

  std::filesystem::path path_;
  Settings settings_;
  FileFormat format_;
  Database database_;
  FileDescriptor file_;
  FileDescriptor utf8_copy_;  // only for encodings that DuckDB lacks
  // For JSON and Parquet: the FROM clause, and the name and SQL expression of each column.
  std::string relation_;
  std::vector<std::string> names_;
  std::vector<std::string> expressions_;
  std::map<int64_t, int64_t> newline_counts_;  // record index -> newlines inside its quoted cells
};

}  // namespace dqn
