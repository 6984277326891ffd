# bin/dqn, the headers under include/dqn/, and in lib/dqn/ the library with, under DQN_BUNDLE, all
# that it loads.
include(CMakePackageConfigHelpers)

# Users' programs see the headers as <dqn/...>, so that our directory names cannot clash with theirs.
set(public_include "${PROJECT_BINARY_DIR}/include")
function(dqn_publish source name)
  file(READ "${PROJECT_SOURCE_DIR}/src/${source}" text)
  string(REPLACE "#include \"" "#include \"dqn/" text "${text}")
  file(CONFIGURE OUTPUT "${public_include}/dqn/${name}" CONTENT "@text@" @ONLY)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/src/${source}")
endfunction()
dqn_publish(run/dqn.h dqn.h)
dqn_publish(env/plugin/plugin.h plugin.h)
foreach(header config/config.h tasks/offline/options.inc tasks/trading/options.inc core/schedule.h core/error.h core/warning_callback.h config/option_rows.inc config/option_table.h config/options.h core/random.h core/communicator.h
    core/state.h core/statistics.h env/batch.h env/environment.h eval/episode_results.h eval/task.h replay/log.h run/policy.h run/presets.h
    run/report.h run/run.h)
  dqn_publish(${header} ${header})
endforeach()
install(DIRECTORY "${public_include}/" DESTINATION include)

# One search path serves both trees. To change it on installing, CMake would pad it with empty
# entries, and those make the loader search the working directory.
set(libraries "${torch_root}/lib")
if(DQN_DUCKDB)
  get_filename_component(duckdb_directory "${DQN_DUCKDB}" DIRECTORY)
endif()
set_target_properties(dqn dqn_library PROPERTIES
  BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH_USE_LINK_PATH ON)
set_target_properties(dqn_library PROPERTIES EXPORT_NAME dqn INSTALL_RPATH "$ORIGIN;${libraries};${duckdb_directory}")
set_target_properties(dqn PROPERTIES INSTALL_RPATH "$ORIGIN/../lib/dqn;${PROJECT_BINARY_DIR}/src")
install(PROGRAMS scripts/tools/to_onnx.py DESTINATION bin RENAME dqn-onnx)
install(DIRECTORY docs DESTINATION share/doc/dqn)
install(FILES README.md LICENSE DESTINATION share/doc/dqn)
install(PROGRAMS scripts/tools/tune.py DESTINATION bin RENAME dqn-tune)
install(DIRECTORY src/python/dqn DESTINATION lib/dqn/python PATTERN __pycache__ EXCLUDE)
install(TARGETS dqn RUNTIME DESTINATION bin)

if(DQN_BUNDLE)
  set(bundle RUNTIME_DEPENDENCY_SET bundled)
endif()
install(TARGETS dqn_library EXPORT dqnTargets ${bundle}
  LIBRARY DESTINATION lib/dqn INCLUDES DESTINATION include)
if(DQN_CUDA)
  set_target_properties(dqn_cuda PROPERTIES BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH_USE_LINK_PATH ON
    INSTALL_RPATH "${libraries}")
  install(TARGETS dqn_cuda LIBRARY DESTINATION lib/dqn)
endif()
if(TARGET dqn_mpi)
  list(GET MPI_CXX_LIBRARIES -1 mpi_library)
  get_filename_component(mpi_directory "${mpi_library}" DIRECTORY)
  set_target_properties(dqn_mpi PROPERTIES BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH_USE_LINK_PATH ON
    INSTALL_RPATH "${mpi_directory}")
  install(TARGETS dqn_mpi ${bundle} LIBRARY DESTINATION lib/dqn)
endif()
if(DQN_BUNDLE)
  # All but the C library, which belongs to the system.
  add_library(duckdb MODULE IMPORTED)
  set_target_properties(duckdb PROPERTIES IMPORTED_LOCATION "${DQN_DUCKDB}")
  install(IMPORTED_RUNTIME_ARTIFACTS duckdb RUNTIME_DEPENDENCY_SET bundled LIBRARY DESTINATION lib/dqn)
  install(RUNTIME_DEPENDENCY_SET bundled
    PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|m|dl|rt|pthread)\\.so" LIBRARY DESTINATION lib/dqn)
  # MKL opens the kernels for the CPU at run time.
  file(GLOB mkl_kernels "${libraries}/libmkl_avx*.so.*" "${libraries}/libmkl_def.so.*"
    "${libraries}/libmkl_mc3.so.*" "${libraries}/libmkl_vml_*.so.*")
  install(FILES ${mkl_kernels} DESTINATION lib/dqn)
  install(CODE [[
    set(root "$ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}")
    file(RPATH_SET FILE "${root}/bin/dqn" NEW_RPATH "$ORIGIN/../lib/dqn")
    file(RPATH_SET FILE "${root}/lib/dqn/libdqn.so" NEW_RPATH "$ORIGIN")
    if(EXISTS "${root}/lib/dqn/libdqn_mpi.so")
      file(RPATH_SET FILE "${root}/lib/dqn/libdqn_mpi.so" NEW_RPATH "$ORIGIN")
    endif()
  ]])
endif()

install(EXPORT dqnTargets NAMESPACE dqn:: DESTINATION lib/cmake/dqn)
write_basic_package_version_file(dqnConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES cmake/dqnConfig.cmake "${PROJECT_BINARY_DIR}/dqnConfigVersion.cmake"
  DESTINATION lib/cmake/dqn)

set(CPACK_GENERATOR TGZ)
set(CPACK_PACKAGE_FILE_NAME "dqn-${PROJECT_VERSION}-${CMAKE_SYSTEM_NAME}-${CMAKE_SYSTEM_PROCESSOR}")
include(CPack)
