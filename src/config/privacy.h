#pragma once

#include <utility>

#include "config/option_table.h"

namespace dqn {

// Options that are safe to write to a shared file. Free text may contain a secret and a path a user
// name, so both are cleared; a plug-in path is reduced to its filename.
struct RedactedOptions {
  explicit RedactedOptions(Options original) : options(std::move(original)) {
    options.out.clear();
    if (has_user_torso(options) && std::exchange(options.torso, kTorsoFile) != kTorsoFile)
      redacted_names.emplace_back("torso");
    for (const OptionRow& row : get_option_rows()) {
      const auto* const member = std::get_if<std::string Options::*>(&row.member);
      if (member == nullptr || !row.rule.choices.empty()) continue;
      if (row.name == "input_names") continue;  // they are part of the policy's interface
      std::string& text = options.**member;
      if (row.name == "env" ? !is_plugin(text) : text.empty()) continue;
      text.erase(0, row.name == "env" ? text.rfind('/') + 1 : text.size());
      redacted_names.push_back(row.name);
    }
  }

  Options options;
  std::vector<std::string> redacted_names;  // options that were non-empty before redaction
};

}  // namespace dqn
