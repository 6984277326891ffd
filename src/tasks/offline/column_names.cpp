#include "tasks/offline/column_names.h"

#include <algorithm>
#include <array>
#include <regex>

#include "core/text.h"

namespace dqn {
namespace {

// Indexed by LogColumns::Role. Each synonym is enclosed in spaces.
constexpr std::array<std::string_view, 8> kSynonyms{
    " episode episodeid episodeindex episodenumber episodes epsid ep trajectory trajectoryid traj "
    "trajid ",
    " action actions actionid actionname ",
    " reward rewards ",
    " terminated terminal terminals termination terminations isterminal done dones ",
    " truncated truncation truncations timeout timeouts ",
    " step timestep stepindex stepnumber stepid t ",
    " timestamp datetime time date ",
    " propensity propensities propensityscore pscore actionprob actionprobability "};

constexpr size_t kMaxMatchedLength = 300;  // std::regex recurses for each character

std::optional<std::string> strip_marker(std::string_view name, std::string_view marker) {
  std::string normalized = normalize_name(name);
  const size_t index = normalized.find(marker);
  if (index == std::string::npos) return std::nullopt;
  return normalized.erase(index, marker.size());
}

}  // namespace

std::string normalize_name(std::string_view name) {
  std::string normalized = to_lower_case(name);
  std::erase_if(normalized, [](unsigned char c) { return c < 0x80 && std::isalnum(c) == 0; });
  return normalized;
}

size_t get_synonym_rank(std::string_view name, size_t role) {
  return kSynonyms[role].find(' ' + normalize_name(name) + ' ');
}

bool is_role_name(std::string_view name) {
  const std::string token = ' ' + normalize_name(name) + ' ';
  return std::ranges::any_of(kSynonyms, [&](auto list) { return list.find(token) != list.npos; });
}

Field parse_field_name(const std::string& name) {
  static const std::regex range_pattern(R"((.*) \((-?\d{1,7}) to (-?\d{1,7})\))");
  std::smatch match;
  if (!name.ends_with(')') || name.size() > kMaxMatchedLength ||
      !std::regex_match(name, match, range_pattern))
    return {name};
  const int64_t first_code = std::stoll(match[2]);
  return {match[1], 1, std::max<int64_t>(std::stoll(match[3]) - first_code + 1, 0), first_code};
}

std::optional<int64_t> parse_mask_index(const std::string& name) {
  static const std::regex pattern(R"(actionmasks?(\d{1,7})$)");
  const std::string normalized = normalize_name(parse_field_name(name).name);
  std::smatch match;
  if (normalized.size() > kMaxMatchedLength || normalized.find("next") != std::string::npos ||
      !std::regex_search(normalized, match, pattern))
    return std::nullopt;
  return std::stoll(match[1]);
}

std::optional<std::string> strip_next_marker(std::string_view name) {
  return strip_marker(name, "next");
}

std::optional<std::string> strip_prime_marker(std::string_view name) {
  if (name.find('\'') != std::string::npos) return normalize_name(name);
  if (normalize_name(name) == "sp") return "s";
  const auto stem = strip_marker(name, "prime");
  return stem ? stem : strip_marker(name, "new");
}

}  // namespace dqn
