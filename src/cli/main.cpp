#include <fmt/format.h>
#include <malloc.h>

#include <CLI/CLI.hpp>
#include <cstdlib>

#include "cli/commands.h"
#include "cli/events.h"
#include "core/error.h"
#include "core/machine.h"
#include "core/text.h"
#include "env/plugin/plugin_loader.h"
#include "env/plugin/watchdog.h"
#include "kernels/simd.h"
#include "run/tasks.h"

namespace dqn {
namespace {

constexpr std::string_view kCommonOptions[] = {"env",    "envs",  "data",       "steps",
                                               "seed",   "seeds", "out",        "device",
                                               "hidden", "gamma", "batch_size", "lr"};
constexpr const char* kTrainFooter =
    "Try `dqn train cartpole`, or `dqn train --env gym:Taxi-v4` for any Gymnasium task.\n"
    "`dqn train --help-all` lists every hyperparameter: those of the replay buffer, the target "
    "network's soft update, epsilon-greedy exploration and the rest.";

// Adds a flag for each option that `filter` accepts. The option table parses the values later.
template <class Filter>
void add_option_flags(CLI::App& command, Arguments& arguments, const Filter& filter) {
  for (const OptionRow& row : get_option_rows()) {
    if (!filter(row)) continue;
    const auto store_setting = [&](const std::string& value) {
      arguments.settings.push_back({.name = row.name, .value = value});
    };
    CLI::Option* const flag =
        command.add_option_function<std::string>(row.get_flag(), store_setting, row.format_help())
            ->type_name("VALUE")
            ->multi_option_policy(CLI::MultiOptionPolicy::TakeLast)
            ->group(std::string(row.section));
    // Errors request one column role at a time, so repeated flags accumulate.
    if (row.name == "data_columns") flag->join(',');
    if (row.name == "data") flag->join('\n');
    if (row.rule.is_data_file && row.name != "data")
      flag->multi_option_policy(CLI::MultiOptionPolicy::Throw);
  }
}

// CLI11 omits options with an empty group from the help.
void show_only_common_options(CLI::App& train_app) {
  for (const OptionRow& row : get_option_rows()) {
    const bool is_common = std::ranges::count(kCommonOptions, row.name) > 0;
    train_app.get_option(row.get_flag())->group(is_common ? "Common options" : "");
  }
  train_app.footer(kTrainFooter);
}

// Replaces CLI11's error for unexpected arguments with one that suggests the nearest name.
void reject_extra_arguments(const CLI::App& command) {
  const std::vector<std::string> extra_arguments = command.remaining();
  if (extra_arguments.empty()) return;
  const std::string argument = extra_arguments.front().substr(0, extra_arguments.front().find('='));
  if (argument == "--config" || argument == "--preset") {
    throw InputError(fmt::format(
        "unknown option {:?}; a preset or a file comes first, as in dqn train FILE.toml",
        argument));
  }
  std::vector<std::string> known_names;
  if (argument.starts_with('-')) {
    for (const CLI::Option* option : command.get_options()) {
      for (const std::string& name : option->get_lnames()) known_names.push_back("--" + name);
    }
    throw InputError(format_unknown_name("option", argument, known_names));
  }
  for (const CLI::App* subcommand : command.get_subcommands({}))
    known_names.push_back(subcommand->get_name());
  if (!known_names.empty()) throw InputError(format_unknown_name("command", argument, known_names));
  throw InputError(format_unknown_name("argument", argument, known_names) +
                   "; an option takes one value, with commas in a list and quotes around spaces");
}

// CLI11 would consume the next flag as the value, and report a misleading error.
void reject_missing_values(std::span<char*> args) {
  for (size_t i = 0; i < args.size(); ++i) {
    if (i + 1 < args.size() && !std::string_view(args[i + 1]).starts_with("--")) continue;
    const auto row = std::ranges::find(get_option_rows(), args[i], &OptionRow::get_flag);
    if (row == get_option_rows().end()) continue;
    throw InputError(
        fmt::format("{} needs a value: {}", row->get_flag(), row->describe_accepted_values()));
  }
}

int run_cli(int argc, char** argv) {
  CLI::App app("Trains Deep Q-Networks.", "dqn");
  app.allow_extras()->require_subcommand(0, 1)->set_version_flag("--version", DQN_VERSION);
  Arguments arguments;
  using CommandHandler = std::function<int(const Arguments&)>;
  CommandHandler selected_handler;
  const auto add_command = [&](const std::string& name, const CommandHandler& handler,
                               const std::string& help) {
    return app.add_subcommand(name, help)->callback([&, handler] { selected_handler = handler; });
  };
  const auto add_run_command = [&](const char* name, const CommandHandler& handler,
                                   const char* help) {
    CLI::App* command = add_command(name, handler, help);
    command->add_option("RUN", arguments.operand, "A run directory")->required();
    return command;
  };

  CLI::App* train_app = add_command("train", run_train_command, "Train a policy");
  train_app->add_option("PRESET|FILE.toml", arguments.operand,
                        "Where the options start from: the grid preset if none is given, or the "
                        "default preset with --env");
  add_option_flags(*train_app, arguments, [](const OptionRow&) { return true; });
  train_app->set_help_flag("-h,--help,--help-all", "Show the common options, or all of them");
  if (std::find(argv, argv + argc, std::string_view("--help-all")) == argv + argc)
    show_only_common_options(*train_app);

  CLI::App* resume_app = add_run_command("resume", run_resume_command, "Resume or extend a run");
  add_option_flags(*resume_app, arguments, std::mem_fn(&OptionRow::may_change_on_resume));

  CLI::App* eval_app = add_run_command("eval", run_eval_command, "Evaluate a run's greedy policy");
  CLI::App* explain_app = add_run_command("explain", run_explain_command,
                                          "Show which inputs drive a policy's decisions");
  for (CLI::App* command : {eval_app, explain_app}) {
    command
        ->add_option("--episodes", arguments.episode_count,
                     command == eval_app ? "100, or 1 with --render"
                                         : "Measure it again, on this many episodes")
        ->check(CLI::Range(1, 100'000'000));
    command->add_option("--seed", arguments.seed, "Seed of the episodes")
        ->check(CLI::NonNegativeNumber);
    command->add_flag("--json", arguments.as_json, "Print the result as JSON");
  }
  eval_app
      ->add_option("--episode-seed", arguments.episode_seed,
                   "Play the one episode with this seed, such as worst_seed")
      ->check(CLI::NonNegativeNumber)
      ->excludes("--episodes")
      ->excludes("--seed");
  eval_app->add_flag("--render", arguments.render, "Show the episodes");
  eval_app->add_option("--record", arguments.table_path,
                       "A new CSV file for the episodes, which --data reads");
  const auto is_eval_option = [](const OptionRow& row) {
    return (row.section == "Task" && row.name != "envs" && row.name != "frame_stack" &&
            row.name != "history") ||
           row.rule.is_eval_option || row.name == "eval_time_limit" || row.name == "eval_envs";
  };
  add_option_flags(*eval_app, arguments, is_eval_option);
  CLI::Option* const observation_option =
      explain_app->add_option("--observation", arguments.observation,
                              "The inputs of a decision to explain, such as 3,0.5,red");
  explain_app->add_option("--mask", arguments.mask, "Its legal actions, such as 1,0,1")
      ->needs(observation_option);
  add_option_flags(*explain_app, arguments, [&](const OptionRow& row) {
    return is_eval_option(row) && row.name != "baseline" && row.name != "metrics" &&
           row.section != get_option_row("data").section;
  });

  CLI::App* act_app = add_run_command("act", run_act_command,
                                      "Print the action and the Q-values for each row of a table");
  act_app
      ->add_option("FILE", arguments.table_path,
                   "A CSV, JSON Lines or Parquet file with the observation's columns")
      ->required();
  add_option_flags(*act_app, arguments, [](const OptionRow& row) {
    return row.name == "risk" ||
           (row.rule.describes_data && row.section == get_option_row("data").section);
  });

  CLI::App* export_app =
      add_run_command("export", run_export_command, "Write a run's policy to a file");
  export_app->add_option("--out", arguments.output_path, "FILE.pt for TorchScript, FILE.h for C")
      ->required();
  add_option_flags(*export_app, arguments, [](const OptionRow& row) { return row.name == "risk"; });

  for (CLI::App* command : {resume_app, eval_app, explain_app, act_app, export_app}) {
    command->add_flag("--trust", arguments.trust,
                      "Run the plug-in, module, interpreter or torso that an untrusted run names");
  }

  CLI::App* report_app = add_command("report", run_report_command,
                                     "Write the HTML report of a run, or compare several");
  report_app->add_option("RUN", arguments.run_directories, "Run directories, or their parents")
      ->required();
  report_app->add_option("--out", arguments.output_path,
                         "FILE.html; by default report.html in the run, or comparison.html here");

  for (const TaskKind* kind : list_task_kinds()) {
    const TaskKind::Info& info = kind->info();
    CLI::App* data_app = add_command(
        info.data_option, std::bind_front(run_data_command, std::cref(*kind)), info.data_help);
    data_app->add_option("FILE", arguments.operand, "A CSV, JSON Lines or Parquet file")
        ->required();
    add_option_flags(*data_app, arguments, [&](const OptionRow& row) {
      return !row.rule.is_data_file && row.rule.is_eval_option &&
             row.section == get_option_row(info.data_option).section;
    });
  }
  add_command("presets", run_presets_command, "List the presets, or print one as TOML")
      ->add_option("NAME", arguments.operand, "The preset to print");
  add_command("options", run_options_command, "Print the table of options as Markdown")
      ->add_flag("--typed-dict", arguments.as_typed_dict, "Print it as Python");
  add_command("machine", run_machine_command,
              "Print the CPUs, instruction sets and peak rate as JSON");

  reject_missing_values({argv, static_cast<size_t>(argc)});
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    for (const CLI::App* command : app.get_subcommands()) reject_extra_arguments(*command);
    throw InputError(error.what());
  }
  if (app.remaining() == std::vector<std::string>{"help"}) return app.exit(CLI::CallForHelp());
  reject_extra_arguments(app);
  if (selected_handler == nullptr) {
    fmt::print(stderr, "{}", app.help());
    return 2;
  }
  reject_extra_arguments(*app.get_subcommands().front());
  if (arguments.render && eval_app->count("--episodes") == 0) arguments.episode_count = 1;
  arguments.has_episode_flags = explain_app->count("--episodes") + explain_app->count("--seed") > 0;
  if (const char* target = std::getenv("DQN_SIMD")) kernels::set_simd_target(target);
  return selected_handler(arguments);
}

int run_and_report_errors(int argc, char** argv) try {
  terminate_on_listener_exit();
  const int status = run_cli(argc, argv);
  if (status == 0 && (std::fflush(stdout) != 0 || std::ferror(stdout) != 0))
    throw std::runtime_error("cannot write the results to standard output");
  return status;
} catch (const std::exception& error) {
  if (has_listener()) {
    send_event({{"event", "error"}, {"message", error.what()}});
  } else {
    std::cerr << "dqn: " << error.what() << '\n';
  }
  return get_exit_status(error);
}

}  // namespace
}  // namespace dqn

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape): the error event is valid
  // LibTorch frees and reallocates the same large blocks in every update. Returning them to the OS
  // would cost one page fault per 4 KB.
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 128 << 20);
  const int status = dqn::run_and_report_errors(argc, argv);
  // Exit handlers are skipped where possible: LibTorch's take 80 ms to unregister its operators.
#ifdef __SANITIZE_ADDRESS__
  const bool needs_exit_handlers = true;  // for the leak check
#else
  const bool needs_exit_handlers = dqn::has_loaded_plugin();
#endif
  if (needs_exit_handlers && !dqn::has_abandoned_thread()) return status;
  dqn::remove_openmp_registration();
  static_cast<void>(std::fflush(stdout));
  std::_Exit(status);
}
