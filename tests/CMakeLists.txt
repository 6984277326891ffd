find_package(doctest 2.4 REQUIRED)
set(DQN_TEST_PYTHON "" CACHE FILEPATH "A Python with the packages in scripts/environments/test.yml")

# Tests spend their time in the library, so -O0 shortens the build without slowing them.
add_compile_options(-O0)

add_library(test_basics INTERFACE)
target_include_directories(test_basics INTERFACE "${CMAKE_CURRENT_SOURCE_DIR}")
target_link_libraries(test_basics INTERFACE dqn_library fmt::fmt hwy::hwy torch)

add_executable(dqn_tests
  main.cpp
  support/tensors.cpp
  support/torso.cpp
  backprop/reference.cpp
  backprop/comparison_test.cpp
  core/numbers_test.cpp
  config/options_test.cpp
  core/thread_pool_test.cpp
  trading/trading_test.cpp
  env/environments_test.cpp
  replay/hindsight_test.cpp
  replay/history_test.cpp
  replay/replay_test.cpp
  ops/dense_stack_test.cpp
  ops/operators_test.cpp
  net/torsos_test.cpp
  agent/device_test.cpp
  agent/distributions_test.cpp
  agent/graph_test.cpp
  agent/learner_test.cpp
  agent/pqn_test.cpp
  agent/update_rules_test.cpp
  agent/spaces_test.cpp
  agent/reward_scale_test.cpp
  storage/checkpoint_test.cpp
  eval/selection_test.cpp
  train/distributed_test.cpp
  train/trainer_test.cpp
)
dqn_compile_by_directory(dqn_tests)
target_link_libraries(dqn_tests PRIVATE test_basics Crc32c::crc32c doctest::doctest
  nlohmann_json::nlohmann_json)
# Before LibTorch, which has macros of the same names: see support/tensors.h.
target_compile_options(dqn_tests PRIVATE "SHELL:-include doctest/doctest.h")
set_source_files_properties(main.cpp PROPERTIES COMPILE_DEFINITIONS DOCTEST_CONFIG_IMPLEMENT)

add_executable(probe programs/probe.cpp)
target_link_libraries(probe PRIVATE test_basics)

add_executable(regret programs/regret.cpp)
target_link_libraries(regret PRIVATE test_basics nlohmann_json::nlohmann_json)

add_executable(load_policy programs/load_policy.cpp)
target_link_libraries(load_policy PRIVATE torch)

# The Python tests build these as users would. This target only gives scripts/lint their flags.
add_library(examples OBJECT EXCLUDE_FROM_ALL
  ../docs/examples/corridor.cpp ../docs/examples/lights.cpp ../docs/examples/library/walk.cpp
  ../docs/examples/deploy/play.cpp programs/faulty_plugin.cpp programs/simulator_plugin.cpp)
target_link_libraries(examples PRIVATE torch)
target_include_directories(examples PRIVATE "${PROJECT_BINARY_DIR}/include")

add_test(NAME unit COMMAND dqn_tests)
if(DQN_TEST_PYTHON)
  add_test(NAME end_to_end COMMAND "${DQN_TEST_PYTHON}" -m pytest -q "${CMAKE_CURRENT_SOURCE_DIR}")
  set_tests_properties(end_to_end PROPERTIES ENVIRONMENT "DQN_BUILD=${PROJECT_BINARY_DIR}")
endif()
