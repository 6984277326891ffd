#include "net/user_torso.h"

#include <ATen/Parallel.h>
#include <torch/csrc/jit/frontend/schema_matching.h>
#include <torch/csrc/jit/frontend/tracer.h>
#include <torch/csrc/jit/runtime/graph_executor.h>
#include <torch/csrc/jit/serialization/import.h>

#include <set>
#include <sstream>

#include "net/archive.h"
#include "net/observations.h"

namespace dqn {
namespace {

namespace tracer = torch::jit::tracer;

torch::jit::Module load_script(const std::string& archive, at::Device device) {
  const auto lock = lock_jit();
  std::istringstream stream(strip_debug_records(archive));
  return torch::jit::load(stream, device);
}

// Records a method call, since tracing into `script` would freeze its branches and batch size.
Tensor record_call_in_trace(torch::jit::Module& script, const c10::IValue& input) {
  // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): the original is cleared below.
  const std::shared_ptr<tracer::TracingState> state = tracer::getTracingState();
  const std::vector<torch::jit::NamedValue> arguments{state->getValue(script._ivalue()),
                                                      state->getValue(input)};
  torch::jit::Graph& graph = *state->graph;
  const auto call = torch::jit::matchSchema(script.get_method("forward").function().getSchema(), {},
                                            graph, arguments, {});
  tracer::setTracingState(nullptr);
  Tensor output = script.forward({input}).toTensor();
  tracer::setTracingState(state);
  state->setValue(output, graph.insertMethodCall("forward", call));
  return output;
}

}  // namespace

bool accepts_dict_input(const torch::jit::Module& script) {
  const auto forward = script.find_method("forward");
  if (!forward) return false;
  const auto& arguments = forward->function().getSchema().arguments();
  return arguments.size() >= 2 &&
         *arguments[1].type() ==
             *c10::DictType::create(c10::StringType::get(), c10::TensorType::get());
}

UserTorso::UserTorso(const Backend& backend, const std::string& archive, const Spec& spec)
    : script_(load_script(archive, backend.device)),
      dtype_(backend.dtype),
      shape_(spec.shape),
      frame_count_(spec.frames) {
  if (spec.type == ObservationType::mixed) mixed_ranges_ = merge_adjacent_parts(get_parts(spec));
  if (accepts_dict_input(script_)) parts_ = get_named_parts(spec);
  shape_.insert(shape_.begin(), -1);
  std::set<const c10::TensorImpl*> seen_tensors;  // tied weights have several names
  std::set<std::string> names;
  const auto register_tensor = [&](const auto& item, bool is_parameter) {
    const Tensor& tensor = item.value;
    // Non-float buffers are constants, such as masks, and are not registered.
    if (tensor.scalar_type() != at::kFloat) return;
    if (!seen_tensors.insert(tensor.unsafeGetTensorImpl()).second) return;
    std::string name = item.name;
    std::ranges::replace(name, '.', '_');
    while (!names.insert(name).second) name += '_';
    tensor.set_data(tensor.detach().to(dtype_, false, /*copy=*/true, at::MemoryFormat::Contiguous));
    is_parameter ? register_parameter(name, tensor, tensor.requires_grad())
                 : register_buffer(name, tensor);
  };
  for (const auto& item : script_.named_parameters()) register_tensor(item, true);
  for (const auto& item : script_.named_buffers()) register_tensor(item, false);
}

Tensor UserTorso::forward(const Tensor& observations) {
  // A worker thread must initialize LibTorch's thread count.
  at::internal::lazy_init_num_threads();
  // The graph optimizer changes the arithmetic after a few calls, which would break exact resume.
  const torch::jit::GraphOptimizerEnabledGuard optimizer_guard(false);
  const bool is_packed = !mixed_ranges_.empty() && observations.scalar_type() == at::kByte;
  const Tensor values = is_packed ? read_parts(observations, mixed_ranges_, dtype_) : observations;
  // The input is cloned because the module may modify it in place.
  const Tensor copy = values.reshape(shape_).to(dtype_).clone();
  const c10::IValue input = parts_.empty() ? c10::IValue(copy) : split_named_parts(copy);
  return tracer::isTracing() ? record_call_in_trace(script_, input)
                             : script_.forward({input}).toTensor();
}

c10::Dict<std::string, Tensor> UserTorso::split_named_parts(const Tensor& float_input) const {
  c10::Dict<std::string, Tensor> named_tensors;
  Part slice{.frame_count = frame_count_};
  for (const NamedPart& part : parts_) {
    slice.offset += std::exchange(slice.size, count_elements(part.shape));
    std::vector<int64_t> shape = part.shape;
    if (frame_count_ > 1) shape.insert(shape.begin(), frame_count_);
    shape.insert(shape.begin(), -1);
    named_tensors.insert(part.name, read_part(float_input, slice).reshape(shape).contiguous());
  }
  return named_tensors;
}

}  // namespace dqn
