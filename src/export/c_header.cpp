#include "export/c_header.h"

#include <ATen/ops/linspace.h>
#include <absl/strings/ascii.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <functional>
#include <map>
#include <ranges>
#include <set>

#include "core/assets.h"
#include "core/error.h"
#include "core/text.h"
#include "env/choices.h"
#include "env/input_names.h"
#include "kernels/dense_stack.h"
#include "net/layout.h"
#include "net/network.h"

namespace dqn {
namespace {

std::string to_c_identifier(std::string_view name) {
  std::string result(name);
  std::ranges::replace_if(result, std::not_fn(absl::ascii_isalnum), '_');
  return !result.empty() && absl::ascii_isalpha(result.front()) ? result : "policy_" + result;
}

// A macro for each input. Names that become equal as identifiers get their index as a suffix.
std::string define_input_indices(const Spec& spec, const std::string& prefix) {
  std::set<std::string> identifiers;
  std::string text;
  for (const NamedInput& input : list_inputs(spec)) {
    std::string name = absl::AsciiStrToUpper(input.name);
    std::ranges::replace_if(name, std::not_fn(absl::ascii_isalnum), '_');
    std::vector<std::string> words = split(name, '_');
    std::erase(words, "");
    if (words.size() > 1 && words.front() == "INPUT") words.erase(words.begin());
    std::string identifier = fmt::to_string(fmt::join(words, "_"));
    while (identifier.empty() || !identifiers.insert(identifier).second)
      identifier += fmt::format("{}{}", identifier.empty() ? "" : "_", input.offset);
    text += fmt::format("#define {}_INPUT_{} {}\n", prefix, identifier, input.offset);
  }
  return text;
}

// Generates the constant arrays and the Q-function's body. Activations are named x0, x1, ...
class CSourceWriter {
 public:
  CSourceWriter(const QFunction& policy, const Layout& layout, const Spec& spec, const Head& head,
                double risk) {
    for (const auto& [name, tensor] : policy.get_named_tensors()) tensors_[name] = tensor;
    std::string x = emit_dense_stack("entry", layout.entry, emit_encoder(layout, spec));
    emit_line("for (int a = 0; a < @NAME@_ACTIONS; ++a) q[a] = 0;");
    const Tensor scales = head.compute_feature_scales();
    const int64_t pass_count = scales.defined() ? scales.size(0) : 1;
    if (scales.defined()) {
      tensors_["scales"] = scales;
      emit_line("for (int pass = 0; pass < {}; ++pass) {{", pass_count);
      indent_ += "  ";
      const std::string features = std::exchange(x, declare_activation(scales.size(1)));
      emit_line(
          "for (int i = 0; i < {0}; ++i) {1}[i] = {2}[i] * @NAME@_READ_WEIGHT({3} + pass * {0} + "
          "i);",
          scales.size(1), x, features, emit_array("scales"));
    }
    x = emit_dense_stack("torso", layout.torso, x);
    if (!layout.value.empty()) {
      const std::string value = emit_dense_stack("value", layout.value, x);
      x = emit_dense_stack("advantage", layout.advantage, x);
      emit_line("@name@_duel({}, {}, {});", value, head.atom_count(), x);
    }
    std::string reduction = "mean(";
    const std::optional<Range> support = head.get_support();
    if (support && head.get_value_reduction() == Head::ValueReduction::softmax_over_support) {
      tensors_["support"] =
          at::linspace(support->low, support->high, head.atom_count(), at::kFloat);
      reduction = "expectation(" + emit_array("support") + ", ";
    }
    emit_line(
        "for (int a = 0; a < @NAME@_ACTIONS; ++a) q[a] += @name@_{}{}, {}, {} + a * {}) / {};",
        reduction, head.atom_count(), risk, x, head.atom_count(), pass_count);
    if (scales.defined()) body += "  }\n";
  }

  std::string arrays;
  std::string body;
  int64_t weight_count = 0;
  int64_t stack_value_count = 0;  // of four bytes at most

 private:
  template <class... Args>
  void emit_line(fmt::format_string<Args...> format, Args&&... args) {
    body += indent_ + fmt::format(format, std::forward<Args>(args)...) + "\n";
  }

  std::string declare_activation(int64_t size) {
    std::string name = fmt::format("x{}", activation_count_++);
    emit_line("float {}[{}];", name, size);
    stack_value_count += size;
    return name;
  }

  std::string emit_array(const std::string& tensor_name) {
    const Tensor& tensor = tensors_.at(tensor_name);
    std::string name = "@name@_" + to_c_identifier(tensor_name);
    arrays +=
        fmt::format("static const float {}[{}] @NAME@_WEIGHT_ATTRIBUTE = {{", name, tensor.numel());
    weight_count += tensor.numel();
    for (int64_t i = 0; i < tensor.numel(); ++i)
      arrays += fmt::format("{}{:.8e}f,", i % 6 == 0 ? "\n  " : " ", data(tensor)[i]);
    arrays += "\n};\n";
    return name;
  }

  // Each categorical value stays one element; `columns` holds the index of its one-hot input.
  std::string emit_encoder(const Layout& layout, const Spec& spec) {
    std::string x = declare_activation(spec.observation_size());
    const bool is_scaled = spec.type == ObservationType::uint8 && !layout.normalizes_inputs;
    emit_line("for (int i = 0; i < @NAME@_OBS_SIZE; ++i) {}[i] = obs[i]{};", x,
              is_scaled ? fmt::format(" / {}", spec.brightest) : "");
    if (std::ranges::count(layout.parts, Part::Kind::categories, &Part::kind) > 0) {
      sparse_activation_ = x;
      emit_line("int columns[@NAME@_OBS_SIZE];");
      stack_value_count += spec.observation_size();
    }
    const std::string mean = layout.normalizes_inputs ? emit_array("encoder.mean") : "";
    const std::string scale = layout.normalizes_inputs ? emit_array("encoder.scale") : "";
    for (const Part& part : layout.parts) {
      if (!sparse_activation_.empty()) {
        emit_line("for (int i = 0; i < {}; ++i) columns[{} + i] = {} + i * {};", part.size,
                  part.offset, part.first_input, part.input_count() / part.size);
      }
      if (part.kind == Part::Kind::categories) {
        emit_line(
            "for (int i = {0}; i < {0} + {1}; ++i) @name@_look_up({2}, {3}, {4} + i, columns + i);",
            part.offset, part.size, part.first_category, part.categories, x);
      } else if (layout.normalizes_inputs) {
        emit_line("@name@_standardize({0} + {2}, {1} + {2}, {3}, {4}, {5} + {6});", mean, scale,
                  part.first_input, kInputBound, part.size, x, part.offset);
      }
    }
    return x;
  }

  std::string emit_dense_stack(std::string_view name, const std::vector<LayerShape>& layers,
                               std::string x) {
    for (size_t i = 0; i < layers.size(); ++i) {
      const LayerShape& layer = layers[i];
      const auto emit_parameters = [&](std::string_view submodule) {
        const std::string weight = emit_array(fmt::format("{}.{}.{}.weight", name, i, submodule));
        return weight + ", " + emit_array(fmt::format("{}.{}.{}.bias", name, i, submodule));
      };
      const std::string y = declare_activation(layer.output_count);
      emit_line("@name@_{}linear({}, {}, {}, {}, {}{});", x == sparse_activation_ ? "sparse_" : "",
                emit_parameters("linear"), layer.input_count, layer.output_count, x, y,
                x == sparse_activation_ ? ", columns" : "");
      if (layer.layer_norm) {
        emit_line("@name@_layer_norm({}, {:e}f, {}, {});", emit_parameters("norm"),
                  kernels::kLayerNormEpsilon, layer.output_count, y);
      }
      if (layer.relu) emit_line("@name@_relu({}, {});", layer.output_count, y);
      x = y;
    }
    return x;
  }

  std::map<std::string, Tensor> tensors_;
  std::string indent_ = "  ";
  int activation_count_ = 0;
  std::string sparse_activation_;  // the activation that `columns` indexes; empty if none
};

}  // namespace

std::string to_c_header(const QFunction& policy, const NetworkConfig& network, const Spec& spec,
                        std::string_view name) {
  if (network.is_table())
    throw InputError(
        "C export requires a dense network, but this policy is a table; export it as .pt");
  const auto make_unsupported_error = [](std::string_view kind) {
    return InputError(fmt::format(
        "C export requires a dense network, but this one is {}; export it as .pt or ONNX", kind));
  };
  if (spec.history.length > 0)
    throw InputError(
        "C export has no state, which a policy with history needs; export it as .pt or ONNX");
  if (network.has_user_torso()) throw make_unsupported_error("built on a user-supplied torso");
  const Layout layout(network, spec);
  if (!layout.images.empty()) throw make_unsupported_error("convolutional");
  if (!layout.cell.empty()) throw make_unsupported_error("recurrent");
  const Head& head = dynamic_cast<const Network&>(policy).head();
  if (head.get_value_reduction() == Head::ValueReduction::other)
    throw make_unsupported_error("built with the head " + get_name(network.head.kind));
  const at::NoGradGuard no_grad;
  const CSourceWriter writer(policy, layout, spec, head, network.head.risk);

  const auto join_members = [&](int64_t Choice::* member) {
    return fmt::to_string(fmt::join(std::views::transform(spec.choices, member), ", "));
  };
  int64_t min_action = spec.first_action;
  for (const Choice& choice : spec.choices) min_action = std::min(min_action, choice.first);
  std::map<std::string, std::string> values{
      {"name", to_c_identifier(name)},
      {"NAME", absl::AsciiStrToUpper(to_c_identifier(name))},
      {"observation_size", fmt::to_string(spec.observation_size())},
      {"actions", fmt::to_string(spec.actions)},
      {"weight_bytes", fmt::to_string(4 * writer.weight_count)},
      // A call also holds the Q-values, a mask and 16 partial sums.
      {"stack_bytes", fmt::to_string(4 * (writer.stack_value_count + spec.actions + 16) +
                                     get_env_mask_size(spec))},
      {"offset", fmt::format("{:.17e}", policy.value_normalization().offset)},
      {"scale", fmt::format("{:.17e}", policy.value_normalization().scale)},
      {"first_action", fmt::to_string(spec.first_action)},
      {"no_action", fmt::to_string(min_action - 1)},
      {"masked", spec.masked ? "1" : "0"},
      {"choices", fmt::to_string(spec.choices.size())},
      {"mask_size", fmt::to_string(get_env_mask_size(spec))},
      {"numbered", spec.numbered ? "1" : "0"},
      {"counts", join_members(&Choice::count)},
      {"firsts", join_members(&Choice::first)}};
  const auto expand_template = [&](std::string_view text) {
    return fill_template(text, {values.begin(), values.end()});
  };
  const char* act_file = spec.choices.empty() ? "export/c_act.h.in" : "export/c_act_choices.h.in";
  values["act"] = expand_template(get_asset(act_file));
  values["inputs"] = define_input_indices(spec, values["NAME"]);
  values["arrays"] = expand_template(writer.arrays);
  values["body"] = expand_template(writer.body);
  return expand_template(get_asset("export/c_header.h.in"));
}

}  // namespace dqn
