include("${CMAKE_CURRENT_LIST_DIR}/dqnTargets.cmake")
