#include "table/table_file.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/mman.h>

#include <algorithm>

#include "core/error.h"
#include "core/files.h"
#include "core/machine.h"
#include "core/text.h"

// Declares glibc's iconv: a conda prefix shadows <iconv.h> with GNU libiconv's, which renames it.
extern "C" {
void* iconv_open(const char* to, const char* from);
size_t iconv(void* converter, char** in, size_t* in_left, char** out, size_t* out_left);
int iconv_close(void* converter);
}

namespace dqn {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t kMaxFileBytes = uint64_t{8} << 30;
constexpr int64_t kMaxListLength = 4000;

// Writes the file to `output_fd` as UTF-8. Returns false if it is not valid windows-1252.
bool convert_to_utf8(const fs::path& path, int output_fd) {
  std::string bytes = read_file(path, static_cast<uint64_t>(get_usable_memory_bytes() / 4));
  const std::unique_ptr<void, int (*)(void*)> converter(iconv_open("UTF-8", "windows-1252"),
                                                        iconv_close);
  OutputFile file(fmt::format("/dev/fd/{}", output_fd), "we");
  std::string buffer(1 << 16, '\0');
  char* input = bytes.data();
  for (size_t input_size = bytes.size(); input_size > 0;) {
    char* output = buffer.data();
    size_t output_size = buffer.size();
    if (iconv(converter.get(), &input, &input_size, &output, &output_size) == SIZE_MAX &&
        errno != E2BIG)
      return false;
    file.write({buffer.data(), output});
  }
  file.flush();
  return true;
}

// Returns {name, type} for each result column of `query`.
auto describe_query(const Database& database, const std::string& query) {
  return database.fetch_rows(
      fmt::format("SELECT column_name, column_type FROM (DESCRIBE {})", query));
}

// Infers types from all rows. Times stay VARCHAR, because DuckDB would guess the date order.
std::string make_json_relation(const Database& database, const std::string& sql_path,
                               bool is_gzip) {
  const std::string call_prefix =
      fmt::format("read_json({}, compression = '{}'", sql_path, is_gzip ? "gzip" : "uncompressed");
  std::vector<std::string> columns;
  for (const auto& column : describe_query(
           database, fmt::format("FROM {}, sample_size = -1, records = true, "
                                 "map_inference_threshold = -1, field_appearance_threshold = 0)",
                                 call_prefix))) {
    const std::string& type = column[1];
    const bool is_text = type == "DATE" || type == "JSON" || type.starts_with("TIME");
    columns.push_back(quote_sql(column[0]) + ": " + quote_sql(is_text ? "VARCHAR" : type));
  }
  return fmt::format("{}, records = true, columns = {{{}}})", call_prefix,
                     fmt::join(columns, ", "));
}

// Parquet stores a pandas timedelta as an integer, and its unit in the file's metadata.
std::map<std::string, std::string> get_ticks_per_second(const Database& database,
                                                        const std::string& sql_path) {
  std::map<std::string, std::string> ticks;
  for (const auto& column : database.fetch_rows(fmt::format(
           "SELECT c->>'field_name', '1e' || 3 * (list_position(['s', 'ms', 'us', 'ns'], "
           "regexp_extract(c->>'numpy_type', '\\[(\\w+)', 1)) - 1) "
           "FROM (SELECT unnest(json_extract(decode(value), '$.columns[*]')) AS c "
           "FROM parquet_kv_metadata({}) WHERE key = 'pandas') "
           "WHERE starts_with(c->>'numpy_type', 'timedelta64')",
           sql_path)))
    ticks[column[0]] = column[1];
  return ticks;
}

}  // namespace

TableFile::TableFile(const fs::path& path, Settings settings)
    : path_(path),
      settings_(std::move(settings)),
      file_(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  const auto make_error = [&](std::string_view reason) {
    return InputError(fmt::format("cannot read {}: {}", path.string(), reason));
  };
  if (file_.get() < 0) throw make_error(std::generic_category().message(errno));
  if (!fs::is_regular_file(path)) throw make_error("it is not a regular file");
  if (fs::file_size(path) > kMaxFileBytes)
    throw make_error(fmt::format("its size exceeds {} bytes", kMaxFileBytes));
  format_ = identify_file_format(path, kMaxFileBytes);
  if (!is_csv()) {
    find_typed_columns();
  } else if (settings_.encoding == "windows-1252") {
    if (format_.is_gzip) throw make_error("windows-1252 is not supported with gzip; decompress it");
    utf8_copy_ = FileDescriptor(memfd_create("table", MFD_CLOEXEC));
    if (!convert_to_utf8(path, utf8_copy_.get())) throw_error("", "INVALID ENCODING");
  }
}

void TableFile::find_typed_columns() try {
  const std::string sql_path = get_sql_path();
  std::map<std::string, std::string> ticks;
  if (format_.syntax == FileFormat::kJson) {
    relation_ = make_json_relation(database_, sql_path, format_.is_gzip);
  } else {
    relation_ = fmt::format("read_parquet({})", sql_path);
    ticks = get_ticks_per_second(database_, sql_path);
  }
  for (const auto& column : describe_query(database_, "FROM " + relation_)) {
    const std::string& name = column[0];
    const std::string type = settings_.raw_columns.contains(to_lower_case(name)) ? "" : column[1];
    const std::string divisor = type == "BIGINT" && ticks.contains(name) ? " / " + ticks[name] : "";
    add_column(name, quote_sql(name, '"') + divisor, type);
  }
  for (const auto& [name, value] : settings_.partition) {
    if (std::ranges::count(names_, name) > 0) continue;
    names_.push_back(name);
    expressions_.push_back(fmt::format("url_decode({})", quote_sql(value)));
  }
} catch (const QueryError& error) {
  throw_error(error.what());
}

void TableFile::add_column(const std::string& name, std::string expression, std::string type) {
  if (type.starts_with("STRUCT(") && type.ends_with(')')) {
    for (const auto& member :
         describe_query(database_, fmt::format("SELECT unnest({}) FROM {}", expression, relation_)))
      add_column(name + "." + member[0], expression + "[" + quote_sql(member[0]) + "]", member[1]);
    return;
  }
  if (type.ends_with("[]") && !type.starts_with("VARCHAR") && !type.starts_with("STRUCT")) {
    for (; type.ends_with("[][]"); type.resize(type.size() - 2))
      expression = fmt::format("flatten({})", expression);
    const std::string query = fmt::format(
        "SELECT coalesce(CASE WHEN min(len({0})) = max(len({0})) THEN max(len({0})) END, 0)"
        "::VARCHAR FROM {1}",
        expression, relation_);
    const int64_t length = std::stoll(database_.fetch_rows(query)[0][0]);
    if (length > 0 && length <= kMaxListLength) {
      for (int64_t i = 0; i < length; ++i)
        add_column(fmt::format("{}_{}", name, i), fmt::format("{}[{}]", expression, i + 1), "");
      return;
    }
  }
  if (type == "TIMESTAMP WITH TIME ZONE")
    expression = fmt::format("make_timestamp(epoch_us({}))", expression);
  if (type == "INTERVAL") expression = fmt::format("epoch({})", expression);
  names_.push_back(name);
  expressions_.push_back(fmt::format("coalesce(({})::VARCHAR, '')", expression));
}

// Uses the file descriptor, so that DuckDB cannot interpret the file name as a glob or a URL.
std::string TableFile::get_sql_path() const {
  return fmt::format("'/dev/fd/{}'", utf8_copy_.get() >= 0 ? utf8_copy_.get() : file_.get());
}

std::string TableFile::make_csv_query(int64_t column_count, std::string_view dialect) const {
  std::string columns;
  for (int64_t i = 0; i < column_count; ++i) columns += fmt::format("c{}: 'VARCHAR', ", i);
  return fmt::format(
      "FROM read_csv({}, columns = {{{}}}, {}, encoding = '{}', compression = '{}', "
      "header = false, auto_detect = false, null_padding = true, strict_mode = false, "
      "parallel = false, buffer_size = 2097152, max_line_size = 1048576)",
      get_sql_path(), columns, dialect, utf8_copy_.get() >= 0 ? "utf-8" : settings_.encoding,
      format_.is_gzip ? "gzip" : "none");
}

void TableFile::read_records(char separator, int64_t column_count, const RecordCallback& callback) {
  newline_counts_.clear();
  std::vector<std::string_view> cells(column_count);
  int64_t record = 0;
  const auto visit_record = [&](Cells raw_cells) {
    for (int64_t i = 0; i < std::min(column_count, std::ssize(raw_cells)); ++i) {
      if (raw_cells[i].find('\n') != std::string::npos)
        newline_counts_[record] += std::ranges::count(raw_cells[i], '\n');
      cells[i] = trim(raw_cells[i]);
    }
    return callback(record++, cells);
  };
  const std::string dialect =
      fmt::format(R"(delim = '{}', quote = '"', escape = '"', nullstr = chr(1))", separator);
  try {
    if (is_csv()) {
      database_.stream_rows(make_csv_query(column_count, dialect), visit_record);
    } else if (visit_record(std::vector<std::string_view>(names_.begin(), names_.end()))) {
      const auto query = fmt::format("SELECT {} FROM {}", fmt::join(expressions_, ", "), relation_);
      database_.stream_rows(query, visit_record);
    }
  } catch (const QueryError& error) {
    if (is_csv()) diagnose_csv(column_count, dialect, error.what());
    throw_error(error.what());
  }
}

// Rescans the file with store_rejects, and throws for the first rejected line, if there is one.
void TableFile::diagnose_csv(int64_t column_count, const std::string& dialect,
                             std::string_view message) const try {
  database_.fetch_rows(
      "SELECT count(COLUMNS(*))::VARCHAR " +
      make_csv_query(column_count, dialect + ", store_rejects = true, rejects_limit = 1"));
  for (const auto& row :
       database_.fetch_rows("SELECT error_type::VARCHAR, line::VARCHAR FROM reject_errors"))
    throw_error(message, row[0], row[1]);
} catch (const QueryError&) {
  throw_error(message);
}

void TableFile::throw_error(std::string_view message, std::string_view csv_error,
                            std::string_view line) const {
  // Keep the first line: the rest of DuckDB's message is long and refers to its own options.
  const std::array<std::string, 3> formats{"CSV in " + settings_.encoding, "Parquet", "JSON Lines"};
  std::string cause = fmt::format("it cannot be read as {}: {}", formats[format_.syntax],
                                  message.substr(0, message.find('\n')));
  if (csv_error == "INVALID ENCODING") {
    cause = fmt::format("this is not {} text; save it as CSV in UTF-8, or set the encoding with {}",
                        settings_.encoding, settings_.encoding_flag);
  }
  if (csv_error == "UNQUOTED VALUE") cause = "a quote is never closed";
  if (csv_error == "LINE SIZE OVER MAXIMUM") cause = "the line exceeds the limit of 1 MiB";
  throw InputError(
      fmt::format("{}{}{}: {}", path_.string(), line.empty() ? "" : ", line ", line, cause));
}

double TableFile::estimate_record_count(double line_bytes) const {
  if (is_csv()) return static_cast<double>(fs::file_size(path_)) / line_bytes;
  return std::stod(database_.fetch_rows("SELECT count(*)::VARCHAR FROM " + relation_)[0][0]);
}

std::vector<int64_t> TableFile::find_lines(std::span<const int64_t> record_ids) const {
  std::vector<int64_t> lines;
  int64_t line = 0;
  int64_t record = -1;
  int64_t pending_newlines = 0;
  const auto count_line = [&](Cells cells) {
    ++line;
    if (pending_newlines > 0) {
      --pending_newlines;
    } else if (!cells[0].empty()) {
      if (const auto it = newline_counts_.find(++record); it != newline_counts_.end())
        pending_newlines = it->second;
      while (lines.size() < record_ids.size() && record_ids[lines.size()] == record)
        lines.push_back(line);
    }
    return lines.size() < record_ids.size();
  };
  // Without a delimiter or quotes, every line is a record, including empty lines.
  if (is_csv() && !record_ids.empty())
    database_.stream_rows(make_csv_query(1, "delim = '', quote = '', escape = ''"), count_line);
  return lines;
}

std::vector<std::string> TableFile::format_locations(std::span<const int64_t> record_ids) const {
  std::vector<std::string> locations;
  for (const int64_t line : find_lines(record_ids))
    locations.push_back(fmt::format("line {}", line));
  while (locations.size() < record_ids.size()) {
    const int64_t record = record_ids[locations.size()];
    locations.push_back(is_csv()      ? fmt::format("line {}", record + 1)
                        : record == 0 ? "its column names"
                                      : fmt::format("row {}", record));
  }
  return locations;
}

}  // namespace dqn
