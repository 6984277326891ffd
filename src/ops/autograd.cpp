#include "ops/autograd.h"

#include <torch/csrc/autograd/engine.h>

#include <algorithm>

#include "ops/gradients.h"

namespace dqn {

using torch::autograd::Engine;

// Runs a CPU graph on the calling thread. Engine's ready queue copies the thread-local state around
// every node and leaf, which costs more than a small layer. Everything else is inherited:
// dependency counting, calls to nodes and hooks, and gradient accumulation and capture.
class SameThreadEngine final : public Engine {
 public:
  c10::intrusive_ptr<at::ivalue::Future> execute_with_graph_task(
      const std::shared_ptr<torch::autograd::GraphTask>& graph_task, NodePointer root,
      torch::autograd::InputBuffer&& root_grads) override {
    const at::NoGradGuard no_grad;
    auto task = graph_task;
    // An extra dependency keeps each node out of the queue: it stays in not_ready_ with its inputs.
    for (auto& [node, count] : task->dependencies_) ++count;
    auto& pending_nodes = task->not_ready_;
    evaluate_function(task, root.get(), root_grads, task->cpu_ready_queue_);
    // Run the ready node with the highest sequence_nr, as the queue does, for bit-identical sums.
    const auto get_priority = [&](const auto& entry) {
      return std::pair(task->dependencies_.at(entry.first) == 1, entry.first->sequence_nr());
    };
    while (!pending_nodes.empty()) {
      const auto next_node = pending_nodes.size() == 1
                                 ? pending_nodes.begin()
                                 : std::ranges::max_element(pending_nodes, {}, get_priority);
      const auto ready_node = pending_nodes.extract(next_node);
      evaluate_function(task, ready_node.key(), ready_node.mapped(), task->cpu_ready_queue_);
    }
    task->future_result_->markCompleted(std::move(task->captured_vars_));
    return task->future_result_;
  }
};

variable_list FusedNode::apply(variable_list&& grads) {
  TORCH_CHECK(!at::GradMode::is_enabled(), name(),
              " cannot be differentiated again; use kernels stock");
  for (const auto& [counter, version] : versions_) {
    TORCH_CHECK(counter.current_version() == version, "an input of ", name(),
                " was modified in place: version ", counter.current_version(), " != ", version);
  }
  if (!grads[0].defined()) return variable_list(num_outputs());
  return backward(*grads[0].expect_contiguous());
}

struct GradientEngine::Graph {
  std::optional<SameThreadEngine> cpu_engine;
  // Keeps each leaf's AccumulateGrad node alive; it would otherwise be rebuilt for every update.
  torch::autograd::edge_list leaf_edges;
};

GradientEngine::GradientEngine(const Backend& backend, std::vector<Tensor> parameters)
    : parameters_(std::move(parameters)), graph_(std::make_unique<Graph>()) {
  if (backend.fused && backend.device.is_cpu()) graph_->cpu_engine.emplace();
}

GradientEngine::~GradientEngine() = default;

std::vector<Tensor> GradientEngine::compute_gradients(const Tensor& loss,
                                                      const Tensor& loss_scale) {
  using torch::autograd::impl::gradient_edge;
  std::vector<Tensor> grads(parameters_.size());
  if (!loss.requires_grad()) return grads;
  auto& leaf_edges = graph_->leaf_edges;
  if (leaf_edges.size() < parameters_.size() ||
      !std::ranges::all_of(parameters_, &Tensor::requires_grad)) {
    leaf_edges.clear();
    for (const Tensor& parameter : parameters_) {
      if (parameter.requires_grad()) leaf_edges.push_back(gradient_edge(parameter));
    }
  }
  Engine& engine = graph_->cpu_engine ? *graph_->cpu_engine : Engine::get_default_engine();
  variable_list captured_grads =
      engine.execute({gradient_edge(loss)}, {loss_scale}, /*keep_graph=*/false,
                     /*create_graph=*/false, /*accumulate_grad=*/false, leaf_edges);
  // On a GPU, a cached leaf node would stay bound to the stream on which it was created.
  if (!loss.is_cpu()) leaf_edges.clear();
  for (size_t i = 0, captured_index = 0; i < grads.size(); ++i) {
    if (parameters_[i].requires_grad()) grads[i] = std::move(captured_grads[captured_index++]);
    // An embedding in a user-defined torso may produce a sparse gradient.
    if (grads[i].defined() && grads[i].is_sparse()) grads[i] = grads[i].to_dense();
  }
  return grads;
}

}  // namespace dqn
