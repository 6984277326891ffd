#pragma once

#include <string>
#include <vector>

#include "config/option_table.h"
#include "eval/task_kind.h"

// Handlers of the parsed subcommands. Each returns the exit status.
namespace dqn {

struct Arguments {
  std::string operand;            // The preset, file or run directory after the subcommand.
  std::vector<Setting> settings;  // Flags that set run options.
  std::vector<std::string> run_directories;
  std::string output_path;
  std::string table_path;  // Input of `act`, or output of `eval --record`.
  int64_t episode_count = 100;
  int64_t seed = 0;
  std::optional<uint64_t> episode_seed;
  bool has_episode_flags = false;  // --episodes or --seed is given.
  std::string observation;         // For `explain`, as is `mask`.
  std::string mask;
  bool as_json = false;
  bool as_typed_dict = false;
  bool render = false;
  bool trust = false;
};

int get_exit_status(const std::exception& error);

int run_train_command(const Arguments& arguments);
int run_resume_command(const Arguments& arguments);
int run_eval_command(const Arguments& arguments);
int run_explain_command(const Arguments& arguments);
int run_act_command(const Arguments& arguments);
int run_export_command(const Arguments& arguments);
int run_report_command(const Arguments& arguments);
int run_data_command(const TaskKind& kind, const Arguments& arguments);
int run_presets_command(const Arguments& arguments);
int run_options_command(const Arguments& arguments);
int run_machine_command(const Arguments& arguments);

}  // namespace dqn
