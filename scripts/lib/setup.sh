# Sourced by the scripts: installs pinned dependencies under .deps/ and builds under build/.
# Everything printed here goes to standard error.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
deps=$root/.deps
mkdir -p "$deps"

# With DQN_CUDA=1 the trainer is built a second time, against PyTorch's CUDA libraries. The wheel has
# a build of its own too.
torch_cmake_path=lib/python3.12/site-packages/torch/share/cmake/Torch
if [[ ${DQN_WHEEL:-0} != 0 ]]; then
  flavour=wheel build=$root/build-wheel
  flavour_options=(-DDQN_CUDA=ON -DDQN_WHEEL=ON -DCMAKE_DISABLE_FIND_PACKAGE_MPI=ON
    -DTorch_DIR="$deps/wheel/$torch_cmake_path")
elif [[ ${DQN_CUDA:-0} == 0 ]]; then
  flavour=build build=$root/build flavour_options=(-DDQN_BUNDLE=ON)
else
  flavour=cuda build=$root/build-cuda
  flavour_options=(-DDQN_CUDA=ON -DTorch_DIR="$deps/cuda/$torch_cmake_path")
fi
toolchain=$deps/$flavour

fail() {
  echo "dqn: $*" >&2
  exit 1
}

# Prints the path of a conda tool, fetching micromamba if there is none.
find_conda_tool() {
  local bundled_tool=$deps/micromamba/bin/micromamba tool
  for tool in micromamba mamba conda "${MAMBA_EXE:-}" "${CONDA_EXE:-}" "$bundled_tool"; do
    type -P "$tool" && return
  done
  {
    python3 -m pip install --quiet --upgrade --target "$deps/rattler" 'py-rattler==0.30.*' &&
      PYTHONPATH=$deps/rattler python3 "$root/scripts/lib/get_micromamba.py" "$deps/micromamba"
  } >"$deps/micromamba.log" 2>&1
  type -P "$bundled_tool" ||
    fail "install micromamba, mamba or conda and run this again (fetching one failed: $deps/micromamba.log)"
}

# run_locked COMMAND...: serializes installs and builds across concurrent scripts.
run_locked() {
  (
    flock 9
    "$@"
  ) 9>"$deps/lock" >&2 </dev/null
}

install_environment() {
  local file=$root/scripts/environments/$1.yml prefix=$deps/$1 expected_stamp tool
  # An environment embeds its absolute path, so it is reinstalled if the checkout has moved.
  expected_stamp=$prefix$(<"$file")
  [[ -f $prefix/.installed && $(<"$prefix/.installed") == "$expected_stamp" ]] && return
  tool=$(find_conda_tool) || exit
  echo "dqn: installing the $1 dependencies into $prefix"
  rm -rf "$prefix"
  [[ $1 == "$flavour" ]] && rm -rf "$build"
  # The wheel only links against torch, and needs none of torch's runtime dependencies.
  PIP_NO_DEPS=$([[ $1 == wheel ]] && echo 1 || echo 0) \
    CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true PIP_ROOT_USER_ACTION=ignore PYTHONNOUSERSITE=1 \
    "$tool" env create --quiet --prefix "$prefix" --file "$file" ||
    fail "could not install the packages in $file"
  echo "$expected_stamp" >"$prefix/.installed"
}

# need NAME: makes .deps/NAME match scripts/environments/NAME.yml.
need() { run_locked install_environment "$1"; }

# configure_build DIRECTORY [CMAKE_OPTION]...
configure_build() {
  local build_directory=$1 bin=$toolchain/bin
  shift
  install_environment duckdb-header
  PATH=$bin:$PATH "$bin/cmake" -S "$root" -B "$build_directory" -G Ninja --log-level=WARNING \
    -DCMAKE_CXX_COMPILER="$bin/x86_64-conda-linux-gnu-g++" \
    -DDQN_DUCKDB_HEADER="$deps/duckdb-header/include/duckdb.h" \
    -DCMAKE_PREFIX_PATH="$toolchain" "${flavour_options[@]}" "$@"
}

# compile_target DIRECTORY TARGET: silent when there is nothing to do.
compile_target() {
  local ninja=("$toolchain/bin/ninja" -C "$1" -j "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" "$2")
  [[ $("${ninja[@]}" -n) == *"no work to do"* ]] || "${ninja[@]}"
}

build_trainer() {
  need "$flavour"
  [[ -f $build/build.ninja ]] || run_locked configure_build "$build"
  run_locked compile_target "$build" dqn
}

# configure_tests DIRECTORY [CMAKE_OPTION]...
configure_tests() {
  run_locked configure_build "$@" -DDQN_TESTS=ON -Ddoctest_DIR="$deps/test/lib/cmake/doctest" \
    -DDQN_TEST_PYTHON="$deps/test/bin/python"
}

# build_tests DIRECTORY [CMAKE_OPTION]...
build_tests() {
  need "$flavour"
  need test
  grep -qs '^DQN_TESTS:BOOL=ON' "$1/CMakeCache.txt" && [[ -f $1/build.ninja ]] || configure_tests "$@"
  run_locked compile_target "$1" all
}
