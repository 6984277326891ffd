#include <fmt/format.h>
#include <fmt/ranges.h>

#include "cli/commands.h"
#include "cli/printing.h"
#include "config/option_usage.h"

namespace dqn {
namespace {

constexpr const char* kPythonHeader =
    R"("""Every option, with its type and help. This file is the output of `dqn options --typed-dict`."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, Literal, TypedDict


class Options(TypedDict, total=False):
)";

std::string get_python_type(const OptionRow& row) {
  if (row.name == "env_kwargs") return "str | Mapping[str, Any]";
  if (row.name == "env_wrappers" || row.name == "ignore_parts") return "str | Sequence[str]";
  if (!row.rule.file_suffix.empty()) return "Any";  // Also a path, or a torch module to save.
  if (!row.rule.choices.empty()) return fmt::format("Literal{}", row.rule.choices);
  if (row.is_path() || row.name == "out") return "str | PathLike[str]";
  // Indexed by the variant alternative of OptionRow::member.
  constexpr std::array kTypes{"bool",          "int",  "float", "str",
                              "Sequence[int]", "bool", "int",   "float"};
  static_assert(kTypes.size() == std::variant_size_v<decltype(row.member)>);
  if (row.name == "data") return "Any";      // A path, a DataFrame or a Minari dataset.
  if (row.name == "baseline") return "Any";  // A name, a path, a run, a policy or a function.
  if (row.name == "input_names" || row.name == "metrics") return "str | Sequence[str]";
  return fmt::format("{}{}", kTypes.at(row.member.index()),
                     row.rule.allows_auto ? R"( | Literal["auto"])" : "");
}

std::string format_options_as_markdown() {
  const Options defaults;
  std::string text;
  std::string_view section;
  for (const OptionRow& row : get_option_rows()) {
    if (std::exchange(section, row.section) != row.section) {
      text += fmt::format(
          "\n## {}\n\n| Option | Default | Accepts | Meaning |\n|---|---|---|---|\n", section);
    }
    text += fmt::format("| `{}` | {} | {} | {} |\n", row.name, row.get_value(defaults).value_or(""),
                        row.describe_accepted_values(), row.help);
  }
  text += "\n## Options that need others\n\n| Options | Are refused without |\n|---|---|\n";
  for (const OptionRequirement& requirement : get_option_requirements())
    text += fmt::format("| `{}` | {} |\n", fmt::join(requirement.names, "`, `"),
                        requirement.description);
  return text;
}

std::string format_options_as_python() {
  std::string text = kPythonHeader;
  for (const OptionRow& row : get_option_rows()) {
    if (row.name == "env") continue;  // A separate argument in the Python API.
    text += fmt::format("    {}: {}\n    \"\"\"{}\"\"\"\n", row.name, get_python_type(row),
                        row.format_help());
  }
  return text;
}

}  // namespace

int run_options_command(const Arguments& arguments) {
  print_text(arguments.as_typed_dict ? format_options_as_python() : format_options_as_markdown());
  return 0;
}

}  // namespace dqn
