#include "support/torso.h"

#include <torch/csrc/jit/api/module.h>

#include <sstream>

#include "net/torso_check.h"
#include "support/tensors.h"

namespace dqn::test {

Options attach_test_torso(Options options, const Spec& spec) {
  if (!has_user_torso(options)) return options;
  Random random(9, "torso");
  torch::jit::Module module("Torso");
  module.register_parameter(
      "weight", make_normal_tensor({spec.observation_size(), 7}, random).requires_grad_(),
      /*is_buffer=*/false);
  module.register_parameter("gate", make_normal_tensor({7}, random).requires_grad_(),
                            /*is_buffer=*/false);
  module.register_buffer("offset", make_normal_tensor({7}, random));
  module.define(R"(
def forward(self, x: Tensor) -> Tensor:
    return (x.flatten(1) @ self.weight + self.offset).tanh() * self.gate
)");
  std::ostringstream archive;
  module.save(archive);
  options.loaded_torso = load_torso(archive.str(), spec, options.torso);
  return options;
}

}  // namespace dqn::test
