#pragma once

#include <torch/csrc/jit/api/module.h>
#include <torch/nn/module.h>

#include "config/config.h"
#include "env/parts.h"
#include "ops/backend.h"

namespace dqn {

// Whether a script's forward takes Dict[str, Tensor].
bool accepts_dict_input(const torch::jit::Module& script);

// Wraps the user's TorchScript module, which maps raw observations to features. Registers its
// parameters and buffers, so that they are trained, copied and saved with the network.
class UserTorso : public torch::nn::Module {
 public:
  UserTorso(const Backend& backend, const std::string& archive, const Spec& spec);

  // Maps [batch, ...] of any dtype, flat or in the spec's shape, to [batch, features]. The script
  // receives floats: one tensor, or the named parts if it takes a Dict.
  Tensor forward(const Tensor& observations);

  [[nodiscard]] const torch::jit::Module& script() const { return script_; }

 private:
  c10::Dict<std::string, Tensor> split_named_parts(const Tensor& float_input) const;

  torch::jit::Module script_;
  at::ScalarType dtype_;
  std::vector<int64_t> shape_;
  std::vector<Part> mixed_ranges_;  // empty unless the spec is mixed
  std::vector<NamedPart> parts_;    // empty unless the script takes a Dict
  int64_t frame_count_;
};

}  // namespace dqn
