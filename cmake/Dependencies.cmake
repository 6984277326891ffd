find_package(Threads REQUIRED)
include("${CMAKE_CURRENT_LIST_DIR}/LibTorch.cmake")
find_package(absl REQUIRED)
find_package(fmt 11 REQUIRED)
find_package(hwy 1.3 REQUIRED)
find_package(CLI11 2.3 REQUIRED)
find_package(tomlplusplus 3.3 REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)
find_package(indicators 2.3 REQUIRED)
find_package(Crc32c 1.1 REQUIRED)
# libzip's own package file also requires its command-line tools.
find_library(DQN_LIBZIP zip REQUIRED DOC "libzip, 1.0 or later")
find_path(DQN_LIBZIP_INCLUDE zip.h REQUIRED)
find_path(DQN_BOOST_INCLUDE boost/math/distributions/students_t.hpp REQUIRED DOC "Boost.Math")

# plotly.js ships in plotly's Python package. Without it, no report is written.
list(TRANSFORM CMAKE_PREFIX_PATH APPEND "/lib/python3*/site-packages/plotly/package_data"
  OUTPUT_VARIABLE plotly_directories)
file(GLOB plotly_directories ${plotly_directories})
find_file(DQN_PLOTLY plotly.min.js PATHS ${plotly_directories} NO_DEFAULT_PATH DOC "plotly.min.js")
if(DQN_PLOTLY)
  set(optional_assets "${DQN_PLOTLY}")
endif()

# DQN_DUCKDB only extends the RPATH: the library is loaded at run time, to read tables.
find_library(DQN_DUCKDB duckdb DOC "DuckDB's shared library")
find_file(DQN_DUCKDB_HEADER duckdb.h DOC "The header of DuckDB's C interface")
find_package(ZLIB QUIET)

# Without MPI, a run has a single rank.
set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI QUIET COMPONENTS CXX)
