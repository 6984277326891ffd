// Loads an exported policy with LibTorch only, without linking dqn.
// load_policy FILE SHAPE... < observations: prints the action and Q-values of each observation.
#include <torch/script.h>

#include <iomanip>
#include <iostream>
#include <iterator>

int main(int argc, char** argv) try {
  torch::jit::Module policy = torch::jit::load(argv[1]);
  const std::vector<float> input_values(std::istream_iterator<float>(std::cin), {});
  std::vector<int64_t> shape;
  for (int i = 2; i < argc; ++i) shape.push_back(std::stol(argv[i]));
  const torch::Tensor observations = torch::tensor(input_values).view(shape);
  const torch::Tensor q_values = policy.forward({observations}).toTensor();
  const torch::Tensor actions =
      policy.run_method("act", observations, torch::ones_like(q_values)).toTensor();
  for (int64_t row = 0; row < q_values.size(0); ++row) {
    std::cout << actions[row].item<int64_t>() << std::setprecision(9);
    for (int64_t i = 0; i < q_values.size(1); ++i)
      std::cout << ' ' << q_values[row][i].item<float>();
    std::cout << '\n';
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
