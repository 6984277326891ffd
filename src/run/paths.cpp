#include "run/paths.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstdlib>
#include <regex>

#include "config/option_table.h"
#include "core/files.h"
#include "core/text.h"
#include "storage/run_directory.h"

namespace dqn {
namespace {

namespace fs = std::filesystem;

// Applies `transform` to each path in the newline-separated `lines`.
template <class Transform>
void transform_paths(std::string& lines, const Transform& transform) {
  std::vector<std::string> paths = split_paths(lines);
  for (std::string& path : paths) path = transform(fs::path(path));
  lines = fmt::to_string(fmt::join(paths, "\n"));
}

std::vector<std::string*> list_path_options(Options& options) {
  std::vector<std::string*> paths;
  if (is_plugin(options.env)) paths.push_back(&options.env);
  if (options.python.find('/') != std::string::npos) paths.push_back(&options.python);
  if (has_user_torso(options)) paths.push_back(&options.torso);
  if (get_baseline_kind(options) == BaselineKind::policy) paths.push_back(&options.baseline);
  paths.insert(paths.end(), {&options.env_module, &options.init_from});
  for (const OptionRow* row : get_data_file_rows())
    paths.push_back(&row->get_string_member(options));
  std::erase_if(paths, [](const std::string* path) { return path->empty(); });
  return paths;
}

// The file or package `name` in the working directory or PYTHONPATH; empty if there is none.
std::string find_module(const std::string& name) {
  const char* python_path = std::getenv("PYTHONPATH");
  std::error_code error_code;
  for (const fs::path directory :
       split(std::string(".:") + (python_path != nullptr ? python_path : ""), ':')) {
    for (const char* extension : {".py", ""}) {
      if (const fs::path path = directory / (name + extension); fs::exists(path, error_code))
        return path;
    }
  }
  return {};
}

// The first module named by env or env_wrappers that find_module finds.
std::string find_env_module(const Options& options) {
  const std::string names = options.env + "," + options.env_wrappers.substr(0, 1000);
  const std::regex pattern(R"(^gym:(\w+)[\w.]*:|, *(\w+)\.)");
  for (std::sregex_iterator it(names.begin(), names.end(), pattern), end; it != end; ++it) {
    if (std::string path = find_module(it->str(1) + it->str(2)); !path.empty()) return path;
  }
  return {};
}

// Converts MODULE:FUNCTION to FILE.py:FUNCTION, if the module is such a file.
std::string make_function_absolute(const std::string& name) {
  const size_t colon = name.rfind(':');
  if (colon == std::string::npos) return name;
  const std::string module = name.substr(0, colon);
  const std::string file = module.ends_with(".py") ? module : find_module(module);
  return file.ends_with(".py") ? fs::absolute(file).lexically_normal().string() + name.substr(colon)
                               : name;
}

}  // namespace

// Symlinks are not resolved, since a virtual environment's interpreter is one.
Options make_paths_absolute(Options options) {
  if (options.env.starts_with("gym:") && options.env_module.empty())
    options.env_module = find_env_module(options);
  if (get_baseline_kind(options) == BaselineKind::function)
    options.baseline = make_function_absolute(options.baseline);
  for (std::string* paths : list_path_options(options))
    transform_paths(*paths,
                    [](const fs::path& path) { return fs::absolute(path).lexically_normal(); });
  return options;
}

Options resolve_moved_paths(Options options, const fs::path& run_directory,
                            const WarningCallback& warn) {
  std::error_code error_code;
  const fs::path checksum_file = run_directory / kDataChecksumFile;
  // Runs of formats 1 to 4 have no checksum; resume compares their data with the checkpoint.
  const bool has_checksum = fs::exists(checksum_file, error_code);
  const std::vector<std::string> data_paths = split_paths(get_data_file(options));
  const auto is_data_file = [&](const fs::path& path) {
    return std::ranges::count(data_paths, path.native()) > 0;
  };
  const auto is_matching_file = [&](const fs::path& candidate, const fs::path& old_path) {
    constexpr uint64_t kMaxBytes = 1 << 24;
    if (!fs::exists(candidate, error_code)) return false;
    if (!is_data_file(old_path) || !has_checksum) return true;
    const std::string checksum = compute_checksum(candidate);
    return !checksum.empty() &&
           read_file(checksum_file, kMaxBytes).find(checksum) != std::string::npos;
  };
  const auto find_moved_file = [&](const fs::path& old_path) -> fs::path {
    const std::vector<fs::path> components(old_path.begin(), old_path.end());
    for (size_t start_index = 1; start_index < components.size(); ++start_index) {
      fs::path suffix;
      for (size_t i = start_index; i < components.size(); ++i) suffix /= components[i];
      for (fs::path directory = fs::canonical(run_directory); directory != directory.root_path();
           directory = directory.parent_path()) {
        if (is_matching_file(directory / suffix, old_path)) return directory / suffix;
      }
    }
    return old_path;
  };
  for (std::string* path : list_path_options(options)) {
    // init_from and baseline could match this run itself, and torso must be the run's copy.
    if (path == &options.init_from || path == &options.baseline || path == &options.torso) continue;
    transform_paths(*path, [&](const fs::path& old_path) {
      fs::path found = fs::exists(old_path, error_code) ? old_path : find_moved_file(old_path);
      if (is_data_file(old_path) && found != old_path)
        warn(fmt::format("{} no longer exists; using {}", old_path.string(), found.string()));
      return found;
    });
  }
  return options;
}

}  // namespace dqn
