#include "config/migration.h"

#include <algorithm>
#include <regex>

namespace dqn {

void migrate_settings(std::vector<Setting>& settings, int64_t version) {
  const auto find_value = [&](std::string_view name) -> std::string* {
    const auto it = std::ranges::find(settings, name, &Setting::name);
    return it != settings.end() ? &it->value : nullptr;
  };
  const auto set_default = [&](const char* name, const char* value) {
    if (find_value(name) == nullptr) settings.emplace_back(name, value);
  };
  if (version >= 6) return;
  // `horizon_lr = false` marks a horizon that `resume` wrote, which is now in the checkpoint.
  const bool has_resumed_horizon = find_value("horizon_lr") && *find_value("horizon_lr") == "false";
  std::erase_if(settings, [&](const Setting& setting) {
    return setting.name == "epsilon_carry" || setting.name == "quantile_mean" ||
           setting.name == "horizon_lr" ||
           (has_resumed_horizon && setting.name.starts_with("horizon_"));
  });
  if (version >= 5) return;
  // These wrappers had no effect on a stored run, and are now rejected.
  static const std::regex normalizer_pattern(
      R"((^|,)\s*(gymnasium\.wrappers\.)?Normalize(Observation|Reward)\s*(\([^()]*\))?\s*(?=,|$))");
  if (std::string* wrappers = find_value("env_wrappers")) {
    *wrappers = std::regex_replace(*wrappers, normalizer_pattern, "");
    if (wrappers->starts_with(',')) wrappers->erase(0, 1);
  }
  // The remaining defaults determine the shapes of the stored tensors.
  if (version >= 4) return;
  set_default("torso", kAuto);
  if (*find_value("torso") == kAuto) *find_value("torso") = "unstrided";
  if (version >= 3) return;
  set_default("flatten_parts", "true");
  set_default("hindsight", "false");
  if (version >= 2) return;
  set_default("normalize_returns", "false");
  set_default("weight_average", "0");
  set_default("eval_envs", "32");  // decides the seeds of the episodes that score the policy
}

bool is_block_added_after(int64_t version, std::string_view block_name) {
  if (version < 6 && (block_name.starts_with("schedule.") || block_name.starts_with("origins.")))
    return true;
  if (version < 5 && (block_name.starts_with("candidates.") || block_name.starts_with("resets.") ||
                      block_name == "arena.shared_at"))
    return true;
  if (version < 3 && block_name.starts_with("novelty.")) return true;
  return version < 2 &&
         (block_name.starts_with("choice.") || block_name.starts_with("arena.") ||
          block_name == "rollout.lost" || block_name.find(".unit.") != block_name.npos);
}

}  // namespace dqn
