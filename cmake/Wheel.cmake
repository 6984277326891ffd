# The component `wheel`: what the Python package holds as dqn/_native. LibTorch and CUDA come from
# PyPI's torch, which lies beside the package, and all else but the C library is bundled.
set(in_wheel COMPONENT wheel EXCLUDE_FROM_ALL)
install(TARGETS dqn RUNTIME DESTINATION bin ${in_wheel})
install(TARGETS dqn_library RUNTIME_DEPENDENCY_SET wheel LIBRARY DESTINATION lib/dqn ${in_wheel})
install(TARGETS dqn_cuda LIBRARY DESTINATION lib/dqn ${in_wheel})
add_library(duckdb MODULE IMPORTED)
set_target_properties(duckdb PROPERTIES IMPORTED_LOCATION "${DQN_DUCKDB}")
install(IMPORTED_RUNTIME_ARTIFACTS duckdb RUNTIME_DEPENDENCY_SET wheel
  LIBRARY DESTINATION lib/dqn ${in_wheel})
install(RUNTIME_DEPENDENCY_SET wheel
  PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|m|dl|rt|pthread)\\.so" "^lib(torch|c10)"
  LIBRARY DESTINATION lib/dqn ${in_wheel})
install(CODE [[
  set(root "$ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}")
  set(packages "$ORIGIN/../../../..")
  file(RPATH_SET FILE "${root}/bin/dqn" NEW_RPATH "$ORIGIN/../lib/dqn")
  file(RPATH_SET FILE "${root}/lib/dqn/libdqn.so" NEW_RPATH "$ORIGIN:${packages}/torch/lib")
  file(RPATH_SET FILE "${root}/lib/dqn/libdqn_cuda.so"
    NEW_RPATH "$ORIGIN:${packages}/torch/lib:${packages}/nvidia/cu13/lib")
]] ${in_wheel})
