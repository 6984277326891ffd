#include "report/run_files.h"

#include "core/error.h"
#include "core/files.h"
#include "storage/run_directory.h"

namespace dqn::report {

namespace fs = std::filesystem;

RunFiles::RunFiles(const fs::path& directory, const TaskKind* kind, Config config,
                   std::optional<Json> known_summary, int64_t bucket_count)
    : directory(directory),
      kind(kind),
      config(std::move(config)),
      summary(known_summary ? std::move(*known_summary)
                            : read_json_object(directory / kSummaryFile).second),
      curves(directory, bucket_count) {
  if (summary.contains("evidence"))
    evidence = nlohmann::json(summary["evidence"]).get<HealthMetrics>();
}

std::pair<std::string, Json> read_json_object(const fs::path& path) {
  constexpr uint64_t kMaxBytes = uint64_t{64} << 20;
  std::string text = fs::exists(path) ? read_file(path, kMaxBytes) : "{}";
  Json json = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!json.is_object())
    throw InputError(path.string() + " is damaged; `dqn resume` writes it again");
  return {text.substr(text.find('{')), std::move(json)};
}

std::string get_directory_name(const fs::path& directory) {
  return fs::canonical(directory).filename().string();
}

}  // namespace dqn::report
