# Each directory may include only those before it here.
add_library(dqn_library SHARED
  core/files.cpp
  core/machine.cpp
  core/statistics.cpp
  core/text.cpp
  core/thread_pool.cpp
  config/migration.cpp
  config/option_table.cpp
  config/option_toml.cpp
  config/option_usage.cpp
  config/options.cpp
  config/population.cpp
  config/resolve.cpp
  table/column_formats.cpp
  table/numbers.cpp
  table/table.cpp
  table/table_file.cpp
  table/times.cpp
  kernels/channel_norm.cpp
  kernels/conv.cpp
  kernels/dense_stack.cpp
  kernels/grouped_linear.cpp
  kernels/lookup.cpp
  kernels/losses.cpp
  kernels/optimizer_step.cpp
  kernels/pooling.cpp
  kernels/recurrence.cpp
  kernels/rows.cpp
  kernels/scratch.cpp
  kernels/simd.cpp
  ops/autograd.cpp
  ops/branches.cpp
  ops/categories.cpp
  ops/conv.cpp
  ops/dense.cpp
  ops/flat.cpp
  ops/grouped_linear.cpp
  ops/losses.cpp
  ops/optimizer_step.cpp
  ops/recurrence.cpp
  ops/rows.cpp
  ops/temporary.cpp
  ops/tensor.cpp
  env/batch.cpp
  env/check.cpp
  env/choices.cpp
  env/env_runner.cpp
  env/frame_stack.cpp
  env/gymnasium/gym.cpp
  env/gymnasium/gym_worker.cpp
  env/gymnasium/python_process.cpp
  env/history.cpp
  env/input_names.cpp
  env/parts.cpp
  env/plugin/plugin_loader.cpp
  env/plugin/watchdog.cpp
  env/registry.cpp
  env/spec_json.cpp
  replay/hindsight.cpp
  replay/log_buffer.cpp
  replay/replay_buffer.cpp
  replay/ring_buffer.cpp
  replay/sequences.cpp
  replay/statistics.cpp
  replay/sum_tree.cpp
  net/archive.cpp
  net/dense_layers.cpp
  net/heads/head.cpp
  net/layout.cpp
  net/network.cpp
  net/q_function.cpp
  net/torso_check.cpp
  net/user_torso.cpp
  export/c_header.cpp
  export/history_policy.cpp
  export/torchscript.cpp
  agent/actor.cpp
  agent/bootstrap.cpp
  agent/cuda_module.cpp
  agent/device_frames.cpp
  agent/device_updater.cpp
  agent/learner.cpp
  agent/network_agent.cpp
  agent/normalization/observation_normalizer.cpp
  agent/normalization/return_normalizer.cpp
  agent/replay_agent.cpp
  agent/target_network.cpp
  algorithms/population.cpp
  algorithms/pqn_rollouts.cpp
  algorithms/registry.cpp
  eval/best_policy_tracker.cpp
  eval/decision_sample.cpp
  eval/episode_format.cpp
  eval/episode_results.cpp
  eval/evaluation_runner.cpp
  eval/evaluator.cpp
  eval/explanation.cpp
  eval/final_evaluation.cpp
  eval/importance.cpp
  eval/periodic_evaluator.cpp
  eval/policy_baseline.cpp
  eval/policy_tree.cpp
  eval/successive_rejects.cpp
  eval/training_counters.cpp
  train/loop.cpp
  train/resources.cpp
  train/trainer.cpp
  storage/checkpoints.cpp
  storage/event_file.cpp
  storage/run_directory.cpp
  storage/run_log.cpp
  storage/safetensors.cpp
  report/comparison.cpp
  report/curve_checks.cpp
  report/curves.cpp
  report/health.cpp
  report/page.cpp
  report/policy_checks.cpp
  report/run_files.cpp
  report/snapshot/playback.cpp
  report/snapshot/snapshots.cpp
  report/snapshot/value_slices.cpp
  tasks/offline/adapted_policy.cpp
  tasks/offline/behaviour_model.cpp
  tasks/offline/column_names.cpp
  tasks/offline/count_model.cpp
  tasks/offline/disagreement.cpp
  tasks/offline/doubly_robust.cpp
  tasks/offline/episodes.cpp
  tasks/offline/features.cpp
  tasks/offline/leaks.cpp
  tasks/offline/linear_model.cpp
  tasks/offline/log_columns.cpp
  tasks/offline/log_copy.cpp
  tasks/offline/log_file.cpp
  tasks/offline/log_rows.cpp
  tasks/offline/log_schema.cpp
  tasks/offline/log_source.cpp
  tasks/offline/log_writer.cpp
  tasks/offline/policy_value.cpp
  tasks/offline/table_scores.cpp
  tasks/offline/task.cpp
  tasks/offline/time_limits.cpp
  tasks/offline/verdict.cpp
  tasks/trading/backtest.cpp
  tasks/trading/bars.cpp
  tasks/trading/decisions.cpp
  tasks/trading/environment.cpp
  tasks/trading/evaluation.cpp
  tasks/trading/look_ahead.cpp
  tasks/trading/market.cpp
  tasks/trading/price_columns.cpp
  tasks/trading/price_file.cpp
  tasks/trading/task.cpp
  run/baseline.cpp
  run/code_trust.cpp
  run/explain.cpp
  run/metadata.cpp
  run/paths.cpp
  run/policy.cpp
  run/policy_session.cpp
  run/presets.cpp
  run/report.cpp
  run/run.cpp
  run/saved_policy.cpp
  run/single_run.cpp
  run/summary.cpp
  run/tasks.cpp
  python/policy_abi.cpp
)
dqn_embed(dqn_library
  export/c_act.h.in
  export/c_act_choices.h.in
  export/c_header.h.in
  report/page/page.html
  report/page/page.css
  report/page/basics.js
  report/page/comparison.js
  report/page/curves.js
  report/page/explanation.js
  report/page/final_episodes.js
  report/page/landscape.js
  report/page/network.js
  report/page/playback.js
  report/page/ring.js
  report/page/run.js
  report/page/scenes.js
  run/presets/acrobot.toml
  run/presets/atari.toml
  run/presets/atari-nature.toml
  run/presets/cartpole.toml
  run/presets/catch.toml
  run/presets/default.toml
  run/presets/explore.toml
  run/presets/grid.toml
  run/presets/grid-hard.toml
  run/presets/lunarlander.toml
  run/presets/minatar.toml
  run/presets/mountaincar.toml
  run/presets/pqn.toml
  run/presets/rainbow.toml
  run/presets/tabular.toml
  run/presets/tmaze.toml
  python/dqn/bridge/__init__.py
  python/dqn/bridge/actions.py
  python/dqn/bridge/atari.py
  python/dqn/bridge/baseline.py
  python/dqn/bridge/boot.py
  python/dqn/bridge/env_checks.py
  python/dqn/bridge/env_factory.py
  python/dqn/bridge/goals.py
  python/dqn/bridge/layouts.py
  python/dqn/bridge/main.py
  python/dqn/bridge/messages.py
  python/dqn/bridge/parent_death.py
  python/dqn/bridge/seeding.py
  python/dqn/bridge/serial.py
  python/dqn/bridge/worker.py
  python/dqn/bridge/wrappers.py
  tasks/offline/data.toml
  tasks/offline/page.js
  tasks/trading/page.js
  tasks/trading/trading.toml
  ${optional_assets}
)
# Highway's kernels include their own file once for each instruction set.
dqn_compile_by_directory(dqn_library kernels)
if(DQN_CUDA)
  add_library(dqn_cuda MODULE agent/cuda.cpp)
  target_include_directories(dqn_cuda PRIVATE "${CMAKE_CURRENT_SOURCE_DIR}")
  target_link_libraries(dqn_cuda PRIVATE torch_cuda)
  add_dependencies(dqn_library dqn_cuda)
endif()
set_target_properties(dqn_library PROPERTIES OUTPUT_NAME dqn VISIBILITY_INLINES_HIDDEN ON)
target_include_directories(dqn_library PUBLIC "$<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}>")
target_compile_features(dqn_library PUBLIC cxx_std_20)
target_link_libraries(dqn_library PRIVATE
  absl::time Crc32c::crc32c fmt::fmt hwy::hwy nlohmann_json::nlohmann_json tomlplusplus::tomlplusplus torch
  Threads::Threads ${CMAKE_DL_LIBS} ${DQN_LIBZIP})
target_include_directories(dqn_library SYSTEM PRIVATE ${DQN_LIBZIP_INCLUDE} ${DQN_BOOST_INCLUDE})

if(DQN_DUCKDB_HEADER AND ZLIB_FOUND)
  target_sources(dqn_library PRIVATE table/database.cpp table/file_format.cpp)
  target_link_libraries(dqn_library PRIVATE ZLIB::ZLIB)
  get_filename_component(duckdb_headers "${DQN_DUCKDB_HEADER}" DIRECTORY)
  target_include_directories(dqn_library SYSTEM PRIVATE "${duckdb_headers}")
else()
  target_sources(dqn_library PRIVATE table/without_duckdb.cpp)
endif()
set_source_files_properties(table/database.cpp PROPERTIES
  COMPILE_DEFINITIONS "DQN_DUCKDB_NAME=\"libduckdb${CMAKE_SHARED_LIBRARY_SUFFIX}\"")
# The kernels keep vectors in arrays, which rules out scalable ones. The other targets left out add
# nothing that the kernels use, and would each cost build time.
set(skipped_targets HWY_SCALAR HWY_SSSE3 HWY_SSE4 HWY_AVX3_DL HWY_AVX10_2 HWY_ALL_SVE HWY_RVV)
list(JOIN skipped_targets "|" skipped_targets)
target_compile_definitions(dqn_library PRIVATE "HWY_DISABLED_TARGETS=(${skipped_targets})")
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  # Without this, a prefetch for writing becomes one for reading. Older CPUs ignore the instruction.
  set_source_files_properties(kernels/optimizer_step.cpp PROPERTIES COMPILE_OPTIONS -mprfchw)
endif()
if(CMAKE_SYSTEM_NAME STREQUAL Linux)
  # Calls within the library are direct, and can be inlined.
  target_compile_options(dqn_library PRIVATE -fno-semantic-interposition)
  target_link_options(dqn_library PRIVATE LINKER:-Bsymbolic-functions)
  # Its own dependencies are found when it is loaded; a program that links it need not see them.
  target_link_options(dqn_library INTERFACE LINKER:--allow-shlib-undefined
    "$<BUILD_INTERFACE:LINKER:-rpath-link,${torch_root}/lib:$<TARGET_FILE_DIR:hwy::hwy>>")
endif()

add_executable(dqn cli/commands.cpp cli/explanation_text.cpp cli/main.cpp cli/option_listing.cpp cli/printing.cpp
  cli/signals.cpp)
dqn_compile_by_directory(dqn)
target_compile_definitions(dqn PRIVATE DQN_VERSION="${PROJECT_VERSION}")
target_link_libraries(dqn PRIVATE
  dqn_library CLI11::CLI11 fmt::fmt indicators::indicators nlohmann_json::nlohmann_json
  ${CMAKE_DL_LIBS})

if(MPI_CXX_FOUND)
  add_library(dqn_mpi MODULE cli/mpi_communicator.cpp)
  target_include_directories(dqn_mpi PRIVATE "${CMAKE_CURRENT_SOURCE_DIR}")
  target_link_libraries(dqn_mpi PRIVATE MPI::MPI_CXX)
  add_dependencies(dqn dqn_mpi)
endif()
