#pragma once

#include "core/warning_callback.h"
#include "replay/log.h"
#include "tasks/offline/log_rows.h"

namespace dqn {

// A log's rows, grouped into episodes.
struct EpisodeLayout {
  std::vector<int64_t> order;          // row indexes, by episode and step
  std::vector<Log::Episode> episodes;  // ranges of `order`
  bool is_unordered = false;           // see Log
};

// Whether any column marks episode boundaries.
bool has_episode_columns(const LogRows& rows);

// Throws TableError if the episode boundaries or the order of the rows are ambiguous.
EpisodeLayout arrange_episodes(const LogRows& rows);

// Appends each truncated episode's last next observation, if logged, as index rows.size() + row.
void append_final_observations(const LogRows& rows, EpisodeLayout& layout);

}  // namespace dqn
