#pragma once

#include <span>
#include <string_view>

namespace dqn {

// A source file embedded in the library at build time.
struct Asset {
  std::string_view path;  // relative to src/
  std::string_view text;
};

std::span<const Asset> list_assets();

// Returns an empty view if no asset has this `path`.
std::string_view get_asset(std::string_view path);

}  // namespace dqn
