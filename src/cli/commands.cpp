#include "cli/commands.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <nlohmann/json.hpp>

#include "cli/events.h"
#include "cli/explanation_text.h"
#include "cli/launcher.h"
#include "cli/printing.h"
#include "cli/progress.h"
#include "cli/signals.h"
#include "config/option_toml.h"
#include "config/option_usage.h"
#include "core/error.h"
#include "core/machine.h"
#include "core/text.h"
#include "kernels/simd.h"
#include "run/policy.h"
#include "run/presets.h"
#include "run/report.h"
#include "run/run.h"
#include "run/tasks.h"

namespace dqn {
namespace {

using Json = nlohmann::ordered_json;

Options resolve_train_options(const Arguments& arguments) {
  const std::string& name = arguments.operand;
  const auto find_setting = [&](const std::string& option) {
    const auto it = std::ranges::find(arguments.settings, option, &Setting::name);
    return it != arguments.settings.end() ? &*it : nullptr;
  };
  if (name.empty()) {
    std::string preset_name = find_setting("env") != nullptr ? "default" : "grid";
    // With a different env, a data file only supplies demonstrations.
    for (const TaskKind* kind : list_task_kinds()) {
      const TaskKind::Info& info = kind->info();
      if (find_setting(info.data_option) != nullptr &&
          (find_setting("env") == nullptr || find_setting("env")->value == info.name))
        preset_name = info.name;
    }
    return preset(preset_name, arguments.settings);
  }
  const std::string quoted_name = quote_shell_argument(name);
  std::vector<std::string> suggestions;
  if (name.ends_with(".csv") || name.ends_with(".gz") || name.ends_with(".parquet")) {
    for (const OptionRow* row : get_data_file_rows())
      suggestions.push_back(row->get_flag() + " " + quoted_name);
  } else if (name.starts_with("gym:") || name.ends_with(".so") || name.ends_with(".py")) {
    suggestions = {"--env " + quoted_name};
  } else if (name.find("-v") != std::string::npos && !name.ends_with(".toml") &&
             !std::filesystem::exists(name)) {
    suggestions = {"--env gym:" + quoted_name};
  }
  if (!suggestions.empty())
    throw InputError(name + " is not a preset or TOML file; use " +
                     format_alternatives(suggestions));
  if (name.find_first_of("./") == std::string::npos) return preset(name, arguments.settings);
  Options options = load_options(name);
  apply_user_settings(options, arguments.settings);
  return options;
}

int run_with_display(bool trust, const std::function<Results(const Hooks&)>& run_job) {
  const std::unique_ptr<Communicator> communicator = create_communicator();
  const std::atomic<int>& caught_signal = install_signal_handlers();
  const Results results = [&] {
    ProgressDisplay display;
    const auto on_progress = [&](const Progress& progress) {
      has_listener() ? send_progress_event(progress) : display.show_progress(progress);
    };
    try {
      return run_job({.on_progress = on_progress,
                      .on_warning = print_warning,
                      .stop_signal = &caught_signal,
                      .communicator = communicator.get(),
                      .trust = trust});
    } catch (const std::exception& error) {
      if (communicator->size() == 1) throw;
      print_warning(fmt::format("rank {}: {}", communicator->rank(), error.what()));
      communicator->abort(get_exit_status(error));
      throw;
    }
  }();
  print_results(results, communicator->is_root());
  if (has_listener()) {
    send_event({{"event", "results"}, {"run_directory", encode_path(results.folder)}});
    return 0;
  }
  const int signal = static_cast<int>(communicator->all_reduce_max(caught_signal));
  if (signal == 0) return 0;
  if (communicator->is_root())
    fmt::print("To resume: {}dqn resume {}\n",
               communicator->size() > 1 ? fmt::format("mpirun -n {} ", communicator->size()) : "",
               quote_shell_argument(results.folder.string()));
  return 128 + signal;
}

}  // namespace

int get_exit_status(const std::exception& error) {
  return dynamic_cast<const InputError*>(&error) != nullptr ? 2 : 1;
}

int run_train_command(const Arguments& arguments) {
  const Options options = resolve_train_options(arguments);
  return run_with_display(false, [&](const Hooks& hooks) { return train(options, hooks); });
}

int run_resume_command(const Arguments& arguments) {
  return run_with_display(arguments.trust, [&](const Hooks& hooks) {
    return resume(arguments.operand, arguments.settings, hooks);
  });
}

int run_eval_command(const Arguments& arguments) {
  EvalRequest request{.episodes = arguments.episode_count,
                      .seed = static_cast<uint64_t>(arguments.seed),
                      .settings = arguments.settings,
                      .trust = arguments.trust,
                      .record = arguments.table_path,
                      .episode_seed = arguments.episode_seed};
  if (const auto task_result = arguments.render || !request.record.empty() || request.episode_seed
                                   ? std::nullopt
                                   : evaluate_by_task(arguments.operand, request, print_warning)) {
    print_text(arguments.as_json ? task_result->json + "\n" : task_result->text);
    return 0;
  }
  constexpr auto kProgressInterval = std::chrono::seconds(5);
  auto next_progress_time = std::chrono::steady_clock::now() + kProgressInterval;
  request.on_progress = [&](int64_t episode_count, int64_t step_count) {
    if (arguments.render || std::chrono::steady_clock::now() < next_progress_time) return;
    next_progress_time = std::chrono::steady_clock::now() + kProgressInterval;
    print_warning(fmt::format("{} of {} episodes and {} steps so far", episode_count,
                              arguments.episode_count, step_count));
  };
  int64_t previous_line_count = 0;
  if (arguments.render) {
    request.on_render = [&](const std::string& frame) {
      draw_frame(arguments.as_json ? stderr : stdout, frame, previous_line_count);
    };
  }
  print_episodes(evaluate_episodes(arguments.operand, request), arguments.seed, arguments.as_json);
  return 0;
}

int run_explain_command(const Arguments& arguments) {
  ExplainRequest request{.observation = split(arguments.observation, ','),
                         .mask = split(arguments.mask, ','),
                         .trust = arguments.trust};
  if (arguments.has_episode_flags || !arguments.settings.empty())
    request.episodes = {arguments.episode_count, static_cast<uint64_t>(arguments.seed),
                        arguments.settings};
  const std::string json = explain(arguments.operand, request);
  print_text(arguments.as_json ? json : format_explanation(Json::parse(json)));
  return 0;
}

int run_act_command(const Arguments& arguments) {
  score_table_file(arguments.operand, arguments.table_path,
                   {.settings = arguments.settings, .trust = arguments.trust}, print_text,
                   print_warning);
  return 0;
}

int run_export_command(const Arguments& arguments) {
  export_policy(arguments.operand, arguments.output_path, arguments.trust, arguments.settings);
  fmt::print("Wrote {}\n", arguments.output_path);
  return 0;
}

int run_report_command(const Arguments& arguments) {
  const auto report_path = write_report(
      {arguments.run_directories.begin(), arguments.run_directories.end()}, arguments.output_path);
  fmt::print("Wrote {}\n", report_path.string());
  return 0;
}

int run_data_command(const TaskKind& kind, const Arguments& arguments) {
  Options options;
  dqn::apply_settings(options, arguments.settings);
  get_option_row(kind.info().data_option).set_value(options, arguments.operand);
  kind.print_data(resolve_config(options), print_text, print_warning);
  return 0;
}

int run_presets_command(const Arguments& arguments) {
  if (!arguments.operand.empty()) {
    print_text(to_toml(preset(arguments.operand), /*with_help=*/true));
    return 0;
  }
  for (const Preset& entry : list_presets())
    fmt::print("{:<13} {}\n", entry.name, entry.description);
  return 0;
}

int run_machine_command(const Arguments& /*arguments*/) {
  Json json{{"cpus", count_usable_cpus()},
            {"memory_bytes", static_cast<int64_t>(get_usable_memory_bytes())},
            {"cuda", can_use_cuda()},
            {"simd", kernels::get_simd_target()},
            {"simd_targets", kernels::list_simd_targets()},
            {"fp32_peak_gflops", kernels::measure_peak_gflops(false)}};
  if (kernels::has_bf16()) json["bf16_peak_gflops"] = kernels::measure_peak_gflops(true);
  fmt::print("{}\n", json.dump(2));
  return 0;
}

}  // namespace dqn
