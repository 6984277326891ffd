#include "tasks/offline/log_copy.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "core/files.h"
#include "core/text.h"
#include "tasks/offline/log_source.h"

namespace dqn {
namespace {

// Returns data_columns for the copy: ignored columns are dropped, and indexes are renumbered.
std::string renumber_roles(const std::string& data_columns, const LogColumns& columns) {
  const std::vector<int64_t> used_columns = columns.get_used_columns();
  std::vector<std::string> pairs;
  for (const std::string& pair : split(data_columns, ',')) {
    const std::vector<std::string> parts = split(pair, '=');
    if (to_lower_case(parts[0]) == "ignore") continue;
    pairs.push_back(pair);
    const auto number = parse_code(parts[1]);
    if (!number || std::ranges::count(columns.names, parts[1]) > 0) continue;
    const int64_t index = std::ranges::find(used_columns, *number - 1) - used_columns.begin();
    pairs.back() = fmt::format("{}={}", parts[0], index + 1);
  }
  return fmt::to_string(fmt::join(pairs, ","));
}

}  // namespace

std::string copy_used_columns(const LogConfig& config, const Spec* env_spec,
                              const std::filesystem::path& output_path) {
  const LogSchema schema{.spec = env_spec != nullptr ? *env_spec : Spec()};
  const LogColumns::Request request{config.data_columns, env_spec != nullptr ? &schema : nullptr};
  LogSource source(config, request);
  const LogColumns columns(source.get_first_table().sample(), request);
  const std::vector<int64_t> used_columns = columns.get_used_columns();
  replace_file(output_path, [&](OutputFile& file) {
    std::string line;
    const auto write_record = [&](const auto& cells) {
      line.clear();
      for (const int64_t column : used_columns)
        line.append(escape_csv(cells[column], /*escapes_formula=*/false)) += ',';
      line.back() = '\n';
      file.write(line);
    };
    write_record(columns.names);
    source.read_records(columns,
                        [&](int64_t /*record*/, Table::Cells cells) { write_record(cells); });
  });
  return renumber_roles(config.data_columns, columns);
}

}  // namespace dqn
