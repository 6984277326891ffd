#pragma once

#include "tasks/offline/log_columns.h"

namespace dqn {

// Concatenates the files in `config.data`, with the columns of the first. A record ID holds its
// file's index in the high bits.
class LogSource {
 public:
  // Throws InputError.
  LogSource(const LogConfig& config, LogColumns::Request request);

  static int64_t get_file_index(int64_t record) { return record >> kFileShift; }

  // Passes each nonempty data record to `callback`, in the order of `columns`. Throws TableError.
  void read_records(const LogColumns& columns, const Table::RecordCallback& callback);
  // These forward to the Table that is being read.
  void skip_record(int64_t record, std::string reason);
  bool check_cell_count(int64_t record, Table::Cells cells);

  [[nodiscard]] const Table& get_first_table() const { return first_table_; }
  [[nodiscard]] const std::vector<std::string>& get_skip_messages() const { return skip_messages_; }
  // Returns "FILE, line 7: MESSAGE".
  [[nodiscard]] std::string format_error(TableError error) const;

 private:
  static constexpr int kFileShift = 40;
  static constexpr int64_t kRecordMask = (int64_t{1} << kFileShift) - 1;

  struct File {
    std::filesystem::path path;
    std::vector<std::pair<std::string, std::string>> partition;
  };
  static std::vector<File> list_files(const std::string& data);
  Table open_table(size_t file_index) const;
  void read_next_file(size_t file_index, const LogColumns& columns,
                      const Table::RecordCallback& callback);

  std::string encoding_;
  std::string decimal_option_;
  LogColumns::Request request_;
  std::vector<File> files_;
  Table first_table_;
  Table* current_table_ = nullptr;
  std::vector<std::string> skip_messages_;
};

}  // namespace dqn
