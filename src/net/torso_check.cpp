#include "net/torso_check.h"

#include <ATen/CPUGeneratorImpl.h>
#include <fmt/ranges.h>
#include <torch/csrc/autograd/autograd.h>

#include <ranges>

#include "core/error.h"
#include "core/files.h"
#include "core/text.h"
#include "net/archive.h"
#include "net/example_observations.h"
#include "net/user_torso.h"

namespace dqn {
namespace {

constexpr uint64_t kMaxArchiveBytes = uint64_t{1} << 30;
constexpr int64_t kMaxFeatureCount = int64_t{1} << 24;
// An unlikely observation dimension, so that a batch on the wrong axis is detected.
constexpr int64_t kProbeBatchSize = 13;
constexpr const char* kEvalModeHint =
    "remove it, or call .eval() on the module before you script or trace it";

template <class... Args>
void require(bool condition, fmt::format_string<Args...> message, Args&&... args) {
  if (!condition) throw InputError(fmt::format(message, std::forward<Args>(args)...));
}

// Extracts the cause from a LibTorch message, where it follows a traceback.
std::string extract_error_cause(const std::exception& error) {
  const auto* torch_error = dynamic_cast<const c10::Error*>(&error);
  std::vector<std::string> lines =
      split(torch_error != nullptr ? torch_error->what_without_backtrace() : error.what(), '\n');
  std::erase(lines, "");
  for (const std::string& line : std::views::reverse(lines)) {
    if (line.find("Error: ") != std::string::npos) return line;
  }
  return lines.empty() ? "" : lines.front();
}

// Formats the first submodule whose class name has a keyword, as ` in "block.0" (Dropout)`.
std::string describe_matching_layer(const torch::jit::Module& script,
                                    std::initializer_list<std::string_view> keywords) {
  for (const std::string_view keyword : keywords) {
    for (const auto& item : script.named_modules()) {
      const std::string class_name =
          item.value.type()->name().value_or(c10::QualifiedName("Module")).name();
      if (class_name.find(keyword) != std::string::npos)
        return fmt::format(" in {:?} ({})", item.name, class_name);
    }
  }
  return {};
}

void check_interface(const torch::jit::Module& script, const Spec& spec) {
  const auto forward = script.find_method("forward");
  if (!forward) throw InputError("the module has no method forward");
  const c10::FunctionSchema& schema = forward->function().getSchema();
  const auto required_count = std::ranges::count_if(
      schema.arguments(), [](const c10::Argument& argument) { return !argument.default_value(); });
  require(required_count <= 2 && schema.arguments().size() >= 2 &&
              (c10::TensorType::get()->isSubtypeOf(*schema.arguments()[1].type()) ||
               (accepts_dict_input(script) && !get_named_parts(spec).empty())),
          "forward must take one tensor of observations, or Dict[str, Tensor] for one that has "
          "parts; got {}",
          c10::toString(schema));
  const c10::TypePtr& return_type = schema.returns().front().type();
  require(return_type->isSubtypeOf(*c10::TensorType::get()),
          "forward must return one tensor of features, got {}", return_type->annotation_str());
  for (const auto& item : script.named_parameters()) {
    require(item.value.scalar_type() == at::kFloat, "parameter {:?} must be float32, got {}",
            item.name, c10::toString(item.value.scalar_type()));
  }
}

Tensor compute_features(UserTorso& torso, const Tensor& observations) {
  const std::string shape = fmt::to_string(fmt::join(observations.sizes(), ", "));
  Tensor features;
  try {
    features = torso.forward(observations);
  } catch (const std::exception& error) {
    throw InputError(fmt::format("forward fails on float32 observations of shape [{}]: {}", shape,
                                 extract_error_cause(error)));
  }
  require(features.dim() == 2 && features.size(0) == observations.size(0) &&
              features.size(1) >= 1 && features.size(1) <= kMaxFeatureCount,
          "the output must have shape [batch, features], got [{}] for observations of shape [{}]",
          fmt::join(features.sizes(), ", "), shape);
  require(features.scalar_type() == at::kFloat, "the output must be float32, got {}",
          c10::toString(features.scalar_type()));
  return features;
}

// Acting, targets and loss each call the torso, so it must be a pure function. Returns `features`.
Tensor check_stateless(UserTorso& torso, const Tensor& observations) {
  const torch::jit::Module& script = torso.script();
  std::vector<c10::IValue> initial_attributes;
  for (const c10::IValue& value : script.attributes())
    initial_attributes.push_back(value.isTensor() ? value.toTensor().detach().clone() : value);
  const at::Generator& generator = at::detail::getDefaultCPUGenerator();
  const Tensor rng_state = generator.get_state();
  Tensor features = compute_features(torso, observations);
  require(generator.get_state().equal(rng_state),
          "forward draws random numbers{}, as dropout does in training mode; {}",
          describe_matching_layer(script, {"Dropout", "Attention", "RReLU"}), kEvalModeHint);
  for (auto initial = initial_attributes.begin(); const auto& item : script.named_attributes()) {
    const c10::IValue& current = item.value;
    const bool is_unchanged =
        current.isTensor()
            ? initial->isTensor() && current.toTensor().sizes() == initial->toTensor().sizes() &&
                  current.toTensor().isclose(initial->toTensor(), 0, 0, true).all().item<bool>()
            : !current.isScalar() || current == *initial;
    require(is_unchanged,
            "forward modifies the buffer or attribute {:?}, as batch normalisation does in "
            "training mode; {}",
            item.name, kEvalModeHint);
    ++initial;
  }
  return features;
}

void check_row_independence(UserTorso& torso, const Tensor& observations, const Tensor& features) {
  // An equal batch size gives identical rounding, which permits the tighter tolerance.
  const Tensor modified_batch = observations.clone();
  modified_batch.slice(0, 1).copy_(observations.slice(0, 0, 1));
  const Tensor first_features = features.slice(0, 0, 1);
  const double magnitude = first_features.nan_to_num(0, 0, 0).abs().max().item<double>();
  const auto require_same = [&](const Tensor& batch, double tolerance) {
    require(compute_features(torso, batch)
                .slice(0, 0, 1)
                .allclose(first_features, 0, tolerance * magnitude, /*equal_nan=*/true),
            "the features of one observation depend on the others in its batch{}; use "
            "batch_first=True in attention, and LayerNorm in place of batch statistics",
            describe_matching_layer(torso.script(), {"BatchNorm", "Attention"}));
  };
  require_same(modified_batch, 1e-5);
  require_same(observations.slice(0, 0, 1), 1e-3);
}

void check_gradient(const UserTorso& torso, const Tensor& features) {
  std::vector<Tensor> trainable = torso.parameters();
  std::erase_if(trainable, [](const Tensor& parameter) { return !parameter.requires_grad(); });
  if (trainable.empty()) return;
  require(features.requires_grad(),
          "no gradient flows from the output to the parameters; to freeze them, call "
          "requires_grad_(False) on the module before saving");
  try {
    torch::autograd::grad({features.sum()}, trainable, {}, false, false,
                          /*allow_unused=*/true);
  } catch (const std::exception& error) {
    throw InputError("the backward pass fails: " + extract_error_cause(error));
  }
}

UserTorso open_torso(const std::string& archive, const Spec& spec) try {
  check_archive(archive);
  return {Backend{}, archive, spec};
} catch (const c10::Error&) {
  throw InputError(
      "the file is damaged, or not TorchScript; save it with torch.jit.script(module).save(FILE), "
      "not with torch.save");
}

}  // namespace

std::string read_torso_file(const std::string& path) {
  return read_file(path, kMaxArchiveBytes);
}

std::shared_ptr<const LoadedTorso> load_torso(std::string archive, const Spec& spec,
                                              const std::string& name) try {
  const at::AutoGradMode grad_mode(true);
  UserTorso torso = open_torso(archive, spec);
  check_interface(torso.script(), spec);
  const Tensor observations = make_example_observations(spec, kProbeBatchSize);
  const Tensor features = check_stateless(torso, observations);
  check_gradient(torso, features);
  check_row_independence(torso, observations, features.detach());
  LoadedTorso loaded{.archive = std::move(archive), .feature_count = features.size(1)};
  for (const Tensor& parameter : torso.parameters()) loaded.parameter_count += parameter.numel();
  return std::make_shared<const LoadedTorso>(std::move(loaded));
} catch (const std::exception& error) {
  const bool is_input_error = dynamic_cast<const InputError*>(&error) != nullptr;
  throw InputError(fmt::format("torso {}: {}", name,
                               is_input_error ? error.what() : extract_error_cause(error)));
}

}  // namespace dqn
