# Defines the target `torch`, LibTorch's CPU libraries, and under DQN_CUDA `torch_cuda`. Its own package
# file is only used to find it, because for a pip-installed torch that file insists on a CUDA toolkit.
find_path(Torch_DIR TorchConfig.cmake PATH_SUFFIXES Torch share/cmake/Torch torch/share/cmake/Torch)
if(NOT Torch_DIR)
  message(FATAL_ERROR "LibTorch 2.11 or later was not found; add its directory to CMAKE_PREFIX_PATH")
endif()
file(STRINGS "${Torch_DIR}/TorchConfigVersion.cmake" torch_version REGEX "set.PACKAGE_VERSION \"")
string(REGEX MATCH "[0-9.]+" torch_version "${torch_version}")
if(torch_version VERSION_LESS 2.11)
  message(FATAL_ERROR "${Torch_DIR} is LibTorch ${torch_version}, and 2.11 or later is needed")
endif()

get_filename_component(torch_root "${Torch_DIR}/../../.." ABSOLUTE)
add_library(torch INTERFACE IMPORTED)
target_include_directories(torch INTERFACE
  "${torch_root}/include" "${torch_root}/include/torch/csrc/api/include")
foreach(name torch_cpu c10)
  find_library(${name}_library ${name} PATHS "${torch_root}/lib" NO_DEFAULT_PATH REQUIRED)
  target_link_libraries(torch INTERFACE "${${name}_library}")
endforeach()
if(DQN_CUDA)
  add_library(torch_cuda INTERFACE IMPORTED)
  # No CUDA compiler is needed, only the runtime and its headers: pip's, or else the toolkit's.
  file(GLOB cuda_roots "${torch_root}/../nvidia/*" "${torch_root}/targets/*"
    "${torch_root}/../triton/backends/nvidia")
  list(APPEND cuda_roots "$ENV{CUDA_HOME}" /usr/local/cuda)
  foreach(header cuda_runtime.h crt/host_config.h)
    string(MAKE_C_IDENTIFIER "${header}_directory" directory)
    find_path(${directory} ${header} HINTS ${cuda_roots} PATH_SUFFIXES include REQUIRED)
    target_include_directories(torch_cuda INTERFACE "${${directory}}")
  endforeach()
  find_library(cudart_library NAMES libcudart.so.13 libcudart.so.12 cudart NAMES_PER_DIR
    HINTS ${cuda_roots} PATH_SUFFIXES lib lib64 REQUIRED)
  foreach(name torch_cuda c10_cuda)
    find_library(${name}_library ${name} PATHS "${torch_root}/lib" NO_DEFAULT_PATH REQUIRED)
  endforeach()
  target_link_libraries(torch_cuda INTERFACE
    torch "${torch_cuda_library}" "${c10_cuda_library}" "${cudart_library}")
endif()
if(CMAKE_SYSTEM_NAME STREQUAL Linux)
  # What LibTorch itself needs is found when it is loaded.
  target_link_options(torch INTERFACE LINKER:--allow-shlib-undefined)
endif()
