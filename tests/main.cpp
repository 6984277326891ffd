#include <ATen/Parallel.h>
#include <doctest/doctest.h>

int main(int argc, char** argv) {
  at::set_num_threads(1);  // the test tensors are too small to benefit from intra-op threads
  return doctest::Context(argc, argv).run();
}
