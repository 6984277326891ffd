# Most of a source's compile time goes to LibTorch's headers, so each directory is one translation
# unit. Names in the anonymous namespaces of a directory must therefore differ. scripts/lint checks
# that each source also compiles alone.
option(DQN_UNITY "Compile each directory of sources as one file" ON)

# The arguments after the target are directories whose sources are compiled separately.
function(dqn_compile_by_directory target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${DQN_UNITY} UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  foreach(source IN LISTS sources)
    if(source MATCHES "^(tasks/)?([a-z]+)/.*\\.cpp$" AND NOT CMAKE_MATCH_2 IN_LIST ARGN)
      set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${CMAKE_MATCH_2})
    endif()
  endforeach()
endfunction()
