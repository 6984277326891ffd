#include "tasks/offline/log_source.h"

#include <fmt/format.h>

#include "core/files.h"
#include "core/text.h"

namespace dqn {

namespace fs = std::filesystem;

std::vector<LogSource::File> LogSource::list_files(const std::string& data) {
  std::vector<File> files;
  for (const fs::path path : split_paths(data)) {
    std::error_code error;
    if (!fs::is_directory(path, error)) {
      files.push_back({path});
      continue;
    }
    const std::vector<fs::path> parts = list_data_files(path);
    if (parts.empty()) throw InputError(fmt::format("cannot read {}: it is empty", path.string()));
    for (const fs::path& part : parts) {
      files.push_back({part});
      for (const std::string directory : part.parent_path().lexically_relative(path)) {
        if (const size_t index = directory.find('='); index != std::string::npos)
          files.back().partition.emplace_back(directory.substr(0, index),
                                              directory.substr(index + 1));
      }
    }
  }
  for (std::set<fs::path> seen_paths; const File& file : files) {
    if (!seen_paths.insert(fs::absolute(file.path).lexically_normal()).second)
      throw InputError(fmt::format("data names {} twice", file.path.string()));
  }
  if (files.empty()) throw InputError("data names no file");
  return files;
}

LogSource::LogSource(const LogConfig& config, LogColumns::Request request)
    : encoding_(config.data_encoding),
      decimal_option_(config.data_decimal),
      request_(std::move(request)),
      files_(list_files(config.data)),
      first_table_(open_table(0)) {}

Table LogSource::open_table(size_t file_index) const {
  constexpr int64_t kMaxColumns = 4095;
  TableFile::Settings settings{encoding_, "--data-encoding", {}, files_[file_index].partition};
  if (request_.is_migrated()) {
    for (const Field& field : request_.schema->spec.fields)
      settings.raw_columns.insert(to_lower_case(field.name));
  }
  return {files_[file_index].path,
          settings,
          decimal_option_,
          {.flag_prefix = "--data",
           .name = "a log",
           .mismatch_reason = "it has no header with action and reward",
           .max_columns = kMaxColumns,
           .score_sample = [request = request_](const TableSample& sample) {
             return LogColumns::score_sample(sample, request);
           }}};
}

void LogSource::read_records(const LogColumns& columns, const Table::RecordCallback& callback) {
  current_table_ = &first_table_;
  first_table_.read_records(columns.first_record, std::ssize(columns.names), callback);
  skip_messages_ = first_table_.format_skipped();
  for (size_t index = 1; index < files_.size(); ++index) read_next_file(index, columns, callback);
}

void LogSource::read_next_file(size_t file_index, const LogColumns& columns,
                               const Table::RecordCallback& callback) {
  Table table = open_table(file_index);
  const int64_t offset = static_cast<int64_t>(file_index) << kFileShift;
  const auto [header, names] = LogColumns::find_header(table.sample(), request_);
  const auto make_error = [&, record = offset + std::max<int64_t>(header, 0)](std::string text) {
    return TableError{record, fmt::format("{} {}; the files of a log need the same columns", text,
                                          files_[0].path.string())};
  };
  // Maps each of `columns` to its index in this file; the last entry is for the overflow cell.
  std::vector<int64_t> source_columns;
  std::vector<bool> is_matched(names.size());
  for (int64_t column = 0; column < std::ssize(columns.names); ++column) {
    const std::string& name = columns.names[column];
    int64_t source = 0;
    while (source < std::ssize(names) &&
           (is_matched[source] || to_lower_case(names[source]) != to_lower_case(name)))
      ++source;
    if (source < std::ssize(names)) {
      is_matched[source] = true;
    } else if (std::ranges::count(columns.unused, column) == 0) {
      throw make_error(fmt::format("there is no column {} as in", quote_cell(name)));
    }
    source_columns.push_back(source);
  }
  for (size_t source = 0; request_.schema == nullptr && source < names.size(); ++source) {
    if (!is_matched[source] && !names[source].empty())
      throw make_error(fmt::format("the column {} is not in", quote_cell(names[source])));
  }
  source_columns.push_back(std::ssize(names));

  current_table_ = &table;
  std::vector<std::string_view> ordered_cells(source_columns.size());
  table.read_records(header + 1, std::ssize(names), [&](int64_t record, Table::Cells cells) {
    std::ranges::transform(source_columns, ordered_cells.begin(), [&](int64_t source) {
      return source + 1 == std::ssize(cells) && cells[source].empty() ? "" : cells[source];
    });
    // A truncated row must still lack its last cell after the columns are reordered.
    if (cells[cells.size() - 2].data() == nullptr) ordered_cells[ordered_cells.size() - 2] = {};
    if (!std::ranges::all_of(ordered_cells, &std::string_view::empty))
      callback(offset + record, ordered_cells);
  });
  std::ranges::copy(table.format_skipped(), std::back_inserter(skip_messages_));
}

void LogSource::skip_record(int64_t record, std::string reason) {
  current_table_->skip_record(record & kRecordMask, std::move(reason));
}

bool LogSource::check_cell_count(int64_t record, Table::Cells cells) try {
  return current_table_->check_cell_count(record & kRecordMask, cells);
} catch (const TableError& error) {
  throw TableError{record, error.message};
}

std::string LogSource::format_error(TableError error) const {
  const int64_t file_index = get_file_index(error.record);
  if (const auto other_record = error.other_record;
      other_record && get_file_index(*other_record) != file_index) {
    const std::string location = format_error({*other_record, ""});  // ends in ": "
    error.message.replace(error.message.rfind("{}"), 2, location, 0, location.size() - 2);
    error.other_record.reset();
  }
  error.record &= kRecordMask;
  if (error.other_record) *error.other_record &= kRecordMask;
  return file_index == 0 ? first_table_.format_error(error)
                         : open_table(file_index).format_error(error);
}

}  // namespace dqn
