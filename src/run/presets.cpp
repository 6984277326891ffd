#include "run/presets.h"

#include <filesystem>

#include "config/option_toml.h"
#include "config/option_usage.h"
#include "core/assets.h"
#include "core/error.h"
#include "core/text.h"

namespace dqn {

std::vector<Preset> list_presets() {
  std::vector<Preset> result;
  for (const auto& [path, text] : list_assets()) {
    if (!path.ends_with(".toml")) continue;
    result.push_back({.name = std::filesystem::path(path).stem(),
                      .description = text.substr(2, text.find('\n') - 2),
                      .toml = text});
  }
  return result;
}

Options preset(std::string_view name, const std::vector<Setting>& overrides) {
  std::vector<std::string> names;
  for (const Preset& candidate : list_presets()) {
    names.push_back(candidate.name);
    if (candidate.name != name) continue;
    Options options;
    apply_toml(options, candidate.toml, name);
    Options requested = options;
    apply_settings(requested, overrides);
    if (requested.noisy && !options.noisy)
      options.epsilon_start = options.epsilon_end = std::nullopt;
    if (requested.munchausen && !options.munchausen) options.double_.reset();
    mark_inherited(options);
    apply_user_settings(options, overrides);
    return options;
  }
  throw InputError(format_unknown_name("preset", name, names));
}

Options load_options(const std::string& path) {
  return read_options(path);
}

}  // namespace dqn
