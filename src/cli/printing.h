#pragma once

#include <cstdio>
#include <span>
#include <string>

#include "run/run.h"

namespace dqn {

// Ignores write errors, since standard error may have no reader.
void write_stderr(const std::string& text);

void print_text(const std::string& text);
void print_warning(const std::string& text);
void print_results(const Results& results, bool is_root);
void print_episodes(const EvaluationResult& result, int64_t seed, bool as_json);

// On a terminal, overwrites the previous frame and sleeps to limit the frame rate.
void draw_frame(std::FILE* stream, const std::string& frame, int64_t& previous_line_count);

}  // namespace dqn
