#pragma once

#include "report/run_files.h"

namespace dqn::report {

constexpr int64_t kComparisonPoints = 80;  // of each curve

// Runs that differ only in their seed.
struct RunGroup {
  Json options;  // as they are shown
  std::string command;
  std::vector<RunFiles> runs;
};

struct Comparison {
  std::vector<RunGroup> groups;
  std::vector<std::string> differing_options;
};

// The group's page data: the interquartile mean of its curves, with a bootstrap band.
Json describe_group(const RunGroup& group);

}  // namespace dqn::report
