#include "export/torchscript.h"

#include <ATen/ops/arange.h>
#include <fmt/ranges.h>
#include <torch/csrc/jit/api/module.h>
#include <torch/csrc/jit/frontend/tracer.h>
#include <torch/csrc/jit/runtime/graph_executor.h>
#include <torch/csrc/jit/serialization/import.h>

#include <sstream>

#include "core/files.h"
#include "core/machine.h"
#include "env/choices.h"
#include "env/history.h"
#include "export/history_policy.h"
#include "net/archive.h"
#include "net/example_observations.h"
#include "net/heads/head.h"
#include "net/user_torso.h"
#include "ops/branches.h"

namespace dqn {
namespace {

constexpr const char* kMetadataFile = "metadata.json";
constexpr const char* kSelectionFile = "choice.json";

constexpr const char* kShapeCheckScript = R"(
def checked(self, obs: Tensor) -> Tensor:
    if obs.dim() == 1 and [{shape}] == [1]:
        obs = obs.unsqueeze(1)
    assert obs.size()[1:] == [{shape}], "obs must have the shape [batch, {shape}]"
    return obs.float()
)";

constexpr const char* kArrayInputScript = R"(
def taken(self, obs: Tensor) -> Tensor:
    return self.checked(obs)
)";

// Part names and shapes are module attributes, so that user text is never compiled as code.
constexpr const char* kDictInputScript = R"(
def taken(self, obs: Union[Tensor, Dict[str, Tensor]]) -> Tensor:
    if isinstance(obs, Tensor):
        return self.checked(obs)
    columns: List[Tensor] = []
    for name, shape in zip(self.part_names, self.part_shapes):
        assert name in obs, "obs has no part " + name
        part = obs[name]
        assert part.dim() > 0 and part.size()[1:] == shape, name + " must be a batch of the shape " + str(shape)
        columns.append(part.float().reshape([part.size(0), {frames}, -1]))
    return torch.cat(columns, 2).flatten(1)
)";

constexpr const char* kActionScript = R"(
def select_greedy(self, q: Tensor) -> Tensor:
    return {action}

def choose(self, q: Tensor, mask: Optional[Tensor]) -> Tensor:
    assert mask is not None or not {masked}, "this policy was trained with action masks, so act needs the argument mask"
    if mask is not None:
        assert mask.size(-1) == {mask_size}, "mask must have the shape [batch, {mask_size}]"
        for options in mask.split([{option_counts}], -1):
            assert bool((options != 0).any(-1).all()), "mask has no legal action"
        q = q.masked_fill({illegal}, -float("inf"))
    return self.select_greedy(q)
)";

constexpr const char* kMethodsScript = R"(
def forward(self, obs: {type}) -> Tensor:
    return self.traced(self.taken(obs)) * self.value_scale + self.value_offset

def act(self, obs: {type}, mask: Optional[Tensor] = None) -> Tensor:
    return self.choose(self.traced(self.taken(obs)), mask)
)";

constexpr const char* kIgnoreActionScript = R"(
def set_action(self, state: Tensor, action: Tensor) -> Tensor:
    return state
)";

// The last entries of the state hold the action; see export/history_policy.h.
constexpr const char* kSetActionScript = R"(
def set_action(self, state: Tensor, action: Tensor) -> Tensor:
    assert action.numel() == state.size(0) * {size}, "action must have {size} entries for each row of state"
    indices = action.reshape([-1, {size}]).long() - self.action_starts
    assert bool(((indices >= 0) & (indices < self.action_counts)).all()), "action is outside the action space"
    return torch.cat([state[:, :-{size}], indices.to(state.dtype)], 1)
)";

constexpr const char* kStatefulMethodsScript = R"(
def advance(self, obs: {type}, state: Optional[Tensor]) -> Tuple[Tensor, Tensor]:
    rows = self.taken(obs)
    if state is None:
        state = rows.new_zeros([rows.size(0), {size}])
    assert state.size() == [rows.size(0), {size}], "state must have the shape [batch, {size}]"
    return self.traced(rows, state)

def forward(self, obs: {type}, state: Optional[Tensor] = None) -> Tuple[Tensor, Tensor]:
    q, after = self.advance(obs, state)
    return q * self.value_scale + self.value_offset, self.set_action(after, self.select_greedy(q))

def act(self, obs: {type}, mask: Optional[Tensor] = None, state: Optional[Tensor] = None) -> Tuple[Tensor, Tensor]:
    q, after = self.advance(obs, state)
    action = self.choose(q, mask)
    return action, self.set_action(after, action)
)";

// Defines the TorchScript method `taken`, and returns the type annotation of its argument.
std::string define_input_methods(torch::jit::Module& module, const Spec& spec) {
  module.define(fmt::format(kShapeCheckScript, fmt::arg("shape", fmt::join(spec.shape, ", "))));
  c10::List<std::string> names;
  c10::List<c10::List<int64_t>> shapes;
  for (NamedPart part : get_named_parts(spec)) {
    if (spec.frames > 1) part.shape.insert(part.shape.begin(), spec.frames);
    names.push_back(part.name);
    shapes.push_back(c10::List<int64_t>(part.shape));
  }
  if (names.empty()) {
    module.define(kArrayInputScript);
    return "Tensor";
  }
  module.register_attribute("part_names", c10::ListType::ofStrings(), names);
  module.register_attribute("part_shapes", c10::ListType::create(c10::ListType::ofInts()), shapes);
  module.define(fmt::format(kDictInputScript, fmt::arg("frames", spec.frames)));
  return "Union[Tensor, Dict[str, Tensor]]";
}

// `choice_columns` holds mask indices: per combination if `spec.numbered`, otherwise per choice.
// Adding `choice_shifts` converts those indices to action values.
void define_action_selection(torch::jit::Module& module, const Spec& spec) {
  std::string illegal = "mask == 0";
  std::string action = fmt::format("q.argmax(1) + {}", spec.first_action);
  std::vector<int64_t> option_counts{spec.actions};
  if (!spec.choices.empty()) {
    const int64_t choice_count = std::ssize(spec.choices);
    Spec branched_spec = spec;
    branched_spec.numbered = false;
    option_counts.resize(choice_count);
    std::ranges::transform(spec.choices, option_counts.begin(), &Choice::count);
    const Tensor columns =
        spec.numbered ? make_index_tensor(make_combination_table(spec)).view({-1, choice_count})
        : choice_count > 1 ? ActionBranches({}, get_branch_sizes(spec)).columns()
                           : at::arange(spec.actions, at::kLong).unsqueeze(0);
    module.register_buffer("choice_columns", columns);
    const auto shifts = to_env_action(branched_spec, std::vector<int64_t>(choice_count));
    module.register_buffer("choice_shifts", make_index_tensor(shifts));
    if (spec.numbered)
      illegal = "(mask == 0).reshape([-1, mask.size(-1)])[:, self.choice_columns].any(2)";
    action = fmt::format("({} + self.choice_shifts).reshape([-1, {}])",
                         spec.numbered
                             ? "self.choice_columns[q.argmax(1)]"
                             : "q[:, self.choice_columns].argmax(2) + self.choice_columns[:, 0]",
                         fmt::join(spec.action_shape, ", "));
  }
  module.define(fmt::format(kActionScript, fmt::arg("mask_size", get_env_mask_size(spec)),
                            fmt::arg("masked", spec.masked ? "True" : "False"),
                            fmt::arg("option_counts", fmt::join(option_counts, ", ")),
                            fmt::arg("illegal", illegal), fmt::arg("action", action)));
}

void define_action_setter(torch::jit::Module& module, const Spec& spec) {
  if (spec.history.length == 0) return module.define(kIgnoreActionScript);
  std::vector<int64_t> starts;
  std::vector<int64_t> counts;
  for (const Choice& choice :
       spec.choices.empty() ? std::vector{Choice{spec.actions, spec.first_action}} : spec.choices) {
    starts.push_back(choice.first);
    counts.push_back(choice.count);
  }
  module.register_buffer("action_starts", make_index_tensor(starts));
  module.register_buffer("action_counts", make_index_tensor(counts));
  module.define(fmt::format(kSetActionScript, fmt::arg("size", starts.size())));
}

std::string to_attribute_name(std::string name) {
  std::ranges::replace(name, '.', '_');
  return name;
}

}  // namespace

InputError make_read_error(const std::filesystem::path& file, std::string_view reason) {
  return InputError(fmt::format("cannot read the policy {}: {}", file.string(), reason));
}

std::string read_policy_file(const std::filesystem::path& file) {
  if (!std::filesystem::is_regular_file(file)) throw make_read_error(file, "there is no such file");
  if (static_cast<double>(std::filesystem::file_size(file)) > get_usable_memory_bytes() / 3)
    throw make_read_error(file, "the file is larger than a third of the usable memory");
  return read_file(file, std::numeric_limits<uint64_t>::max());
}

std::string to_torchscript(const QFunction& policy, const NetworkConfig& network, const Spec& spec,
                           const std::string& metadata, const std::string& selection_info) {
  const auto lock = lock_jit();
  const at::NoGradGuard no_grad;

  // Tracing needs stock operators. Tensors are cloned, as a view would save its whole buffer.
  auto policy_copy = make_q_function(Backend{}, network, spec);
  policy_copy->copy_from(policy);
  policy_copy = add_history_state(std::move(policy_copy), spec);
  const Spec env_spec = remove_history(spec);
  torch::jit::Module module("Policy");
  for (const auto& [name, tensor] : policy_copy->get_named_tensors()) {
    tensor.set_requires_grad(false);
    tensor.set_data(tensor.clone());
    module.register_parameter(to_attribute_name(name), tensor, /*is_buffer=*/false);
  }
  torch::jit::ExtraFilesMap extra_files{{kMetadataFile, metadata},
                                        {kSelectionFile, selection_info}};
  if (const UserTorso* torso = policy_copy->user_torso()) {
    module.register_module("user", torso->script());
    extra_files[kTorsoFile] = strip_debug_records(network.user_torso->archive);
  }
  module.register_attribute("training", c10::BoolType::get(), false);
  const ValueNormalization& normalization = policy.value_normalization();
  module.register_attribute("value_offset", c10::FloatType::get(), normalization.offset);
  module.register_attribute("value_scale", c10::FloatType::get(), normalization.scale);

  const int64_t state_size = policy_copy->state_size();
  const auto make_inputs = [&](int64_t batch_size) {
    torch::jit::Stack inputs{make_example_observations(env_spec, batch_size)};
    if (state_size > 0)
      inputs.emplace_back(make_example_observations({.shape = {state_size}}, batch_size));
    return inputs;
  };
  const auto run_policy = [&](const torch::jit::Stack& inputs) -> torch::jit::Stack {
    const Tensor& observations = inputs[0].toTensor();
    if (state_size == 0) return {policy_copy->compute_normalized_values(observations, nullptr)};
    RecurrentState recurrent{inputs[1].toTensor()};
    Tensor values = policy_copy->compute_normalized_values(observations, nullptr, &recurrent);
    return {c10::ivalue::Tuple::create(std::move(values), recurrent.state)};
  };
  const auto graph = torch::jit::tracer::trace(
                         make_inputs(2), run_policy, [](const Tensor&) { return std::string(); },
                         /*strict=*/true, /*force_outplace=*/false, &module)
                         .first->graph;
  const c10::QualifiedName method(module.type()->name().value_or(""), "traced");
  module.type()->addMethod(module._ivalue()->compilation_unit()->create_function(method, graph));
  const std::string input_type = define_input_methods(module, env_spec);
  define_action_selection(module, spec);
  if (state_size > 0) define_action_setter(module, spec);
  module.define(fmt::format(fmt::runtime(state_size == 0 ? kMethodsScript : kStatefulMethodsScript),
                            fmt::arg("type", input_type), fmt::arg("size", state_size)));

  // Verifies with a different batch size, in case the traced one became a constant.
  const torch::jit::GraphOptimizerEnabledGuard optimizer_guard(false);
  const auto extract_values = [](const c10::IValue& result) {
    return (result.isTuple() ? result.toTupleRef().elements()[0] : result).toTensor();
  };
  TORCH_CHECK(
      extract_values(module.get_method("traced")(make_inputs(3)))
          .allclose(extract_values(run_policy(make_inputs(3))[0]), 1e-5, 1e-8, /*equal_nan=*/true),
      "the TorchScript policy's values differ from the trainer's (rtol 1e-5, atol 1e-8)");

  std::ostringstream archive;
  module.save(archive, extra_files);
  return std::move(archive).str();
}

PolicyFile::PolicyFile(std::filesystem::path file, std::string archive)
    : file_(std::move(file)), archive_(std::move(archive)) {
  try {
    torch::jit::ExtraFilesMap files{{kMetadataFile, ""}, {kSelectionFile, ""}, {kTorsoFile, ""}};
    check_archive(archive_);
    std::istringstream stream(archive_);
    const torch::jit::Module module = torch::jit::load(stream, at::kCPU, files);
    selection_info_ = files[kSelectionFile];
    torso_archive_ = files[kTorsoFile];
    metadata_json_ = files[kMetadataFile];
    if (metadata_json_.empty()) throw std::runtime_error("no metadata.json: not written by dqn");
    // Format 1 has neither attribute.
    value_normalization_ = {.offset = module.attr("value_offset", 0.0).toDouble(),
                            .scale = module.attr("value_scale", 0.0).toDouble()};
    for (const auto& item : module.named_parameters(/*recurse=*/false))
      tensors_.push_back({item.name, item.value});
  } catch (const c10::Error&) {
    throw make_read_error(file_, "the file is damaged, or not a TorchScript file");
  } catch (const std::exception& error) {
    throw make_read_error(file_, error.what());
  }
}

void PolicyFile::copy_weights(const HeadConfig& stored_head, double reward_scale, QFunction& policy,
                              const HeadConfig& head) const {
  const auto require_equal = [&](const char* label, const std::string& expected,
                                 const std::string& found) {
    if (found == expected) return;
    throw InputError(fmt::format("network mismatch loading {}: expected {}{}, found {}",
                                 file_.string(), label, expected, found));
  };
  require_equal("head ", get_name(head.kind), get_name(stored_head.kind));
  const auto describe_tensor = [](const std::vector<NamedTensor>& tensors, size_t i) {
    return i < tensors.size() ? fmt::format("{} [{}]", to_attribute_name(tensors[i].name),
                                            fmt::join(tensors[i].tensor.sizes(), ", "))
                              : "nothing";
  };
  const std::vector<NamedTensor> expected = policy.get_named_tensors();
  for (size_t i = 0; i < std::max(expected.size(), tensors_.size()); ++i) {
    require_equal("", describe_tensor(expected, i), describe_tensor(tensors_, i));
    expected[i].tensor.detach().copy_(tensors_[i].tensor);
  }
  ValueNormalization stored = value_normalization_;
  if (!(stored.scale > 0)) stored = {.scale = reward_scale};
  const std::optional<Range> source = make_head({}, stored_head)->get_support();
  const std::optional<Range> target = make_head({}, head)->get_support();
  if (source && target && (target->low != source->low || target->high != source->high)) {
    // Chooses the normalization under which each atom keeps the return that it was trained on.
    const double scale = stored.scale * source->width() / target->width();
    stored = {.offset = stored.denormalize(source->low) - scale * target->low, .scale = scale};
  }
  policy.set_value_normalization(stored);
}

}  // namespace dqn
