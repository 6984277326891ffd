#include "net/network.h"

#include <ATen/autocast_mode.h>

#include "net/conv_torso.h"
#include "net/device_inference.h"
#include "net/encoder.h"
#include "net/heads/head_module.h"
#include "net/recurrent_cell.h"
#include "net/user_torso.h"
#include "ops/grouped_linear.h"
#include "ops/rows.h"

namespace dqn {
namespace {

void move_state_to_device(RecurrentState* recurrent, at::Device device) {
  if (recurrent == nullptr) return;
  for (Tensor* tensor : {&recurrent->state, &recurrent->carry_mask}) {
    if (tensor->defined()) *tensor = tensor->to(device, at::kFloat);
  }
}

// Enables bf16 autocast within its scope.
class AutocastGuard {
 public:
  explicit AutocastGuard(at::DeviceType device) : device_(device) {
    at::autocast::set_autocast_dtype(device, at::kBFloat16);
    at::autocast::set_autocast_cache_enabled(false);  // cached casts go stale on an update
    at::autocast::set_autocast_enabled(device, true);
  }
  ~AutocastGuard() { at::autocast::set_autocast_enabled(device_, false); }
  AutocastGuard(const AutocastGuard&) = delete;
  AutocastGuard& operator=(const AutocastGuard&) = delete;

 private:
  at::DeviceType device_;
};

class QNetwork final : public Network, public torch::nn::Module {
 public:
  QNetwork(const Backend& backend, const NetworkConfig& config, const Spec& spec,
           const std::shared_ptr<Head>& head)
      : backend_(backend),
        noisy_sigma_(config.noisy_sigma),
        is_dueling_(config.dueling),
        state_size_(config.state_size) {
    set_value_normalization({.scale = spec.reward_scale});
    const Layout layout(config, spec, *head);
    is_single_image_ = layout.parts.empty() && layout.images.size() == 1;
    if (config.has_user_torso()) {
      user_torso_ = register_module(
          "user", std::make_shared<UserTorso>(backend, config.user_torso->archive, spec));
    } else {
      encoder_ = register_module("encoder", std::make_shared<Encoder>(backend, layout, spec));
    }
    for (const ImageLayout& image : layout.images) {
      const std::string name = convs_.empty() ? "conv" : "conv" + std::to_string(convs_.size());
      convs_.push_back(register_module(name, std::make_shared<ConvTorso>(backend, image)));
    }
    const auto register_stack = [&](const char* name, const std::vector<LayerShape>& shapes) {
      return register_module(name, std::make_shared<DenseStack>(backend, shapes));
    };
    if (!layout.entry.empty()) entry_ = register_stack("entry", layout.entry);
    if (state_size_ > 0)
      cell_ = register_module("cell", std::make_shared<RecurrentCell>(backend, layout.cell[0]));
    torso_ = register_stack("torso", layout.torso);
    value_ = register_stack("value", layout.value);
    advantage_ = register_stack("advantage", layout.advantage);
    head->register_parameters(layout.head_feature_count);
    head_ = register_module("head", std::dynamic_pointer_cast<HeadModule>(head));

    for (const auto& item : named_parameters()) tensors_.push_back({item.key(), item.value()});
    for (const auto& item : named_buffers()) tensors_.push_back({item.key(), item.value()});
    weights_ = flatten_parameters(backend, *this);
    leaves_ = parameters();
    // Dueling and noise make each output depend on more than its own weights and the hidden layer.
    // Stock operators would compute all outputs anyway.
    has_separable_output_ = head_->get_softmax_support().defined() && !is_dueling_ &&
                            !config.noisy && layout.torso.size() > 1 &&
                            torso_->last_layer().leaf.defined();
    if (backend.accelerator == nullptr) return;
    const auto compute_values = [this](auto&&... inputs) {
      return head_->compute_values(forward(inputs...));
    };
    device_inference_.emplace(*backend.accelerator, compute_values, state_size_,
                              /*is_recordable=*/!user_torso_);
  }

  Tensor forward(const Tensor& observations, Random* noise, RecurrentState* recurrent) override {
    if (!backend_.bf16 || weights_.is_cpu()) return compute_outputs(observations, noise, recurrent);
    const AutocastGuard autocast(weights_.device().type());
    return compute_outputs(observations, noise, recurrent).to(at::kFloat);
  }

  bool has_separable_output() const override { return has_separable_output_; }

  Tensor forward_hidden(const Tensor& observations, Random* noise,
                        RecurrentState* recurrent) override {
    const DenseLayers layers = torso_->weights();
    return forward_dense_stack(backend_, layers.first(layers.size() - 1),
                               compute_head_input(observations, recurrent), noise);
  }

  Tensor forward_action(const Tensor& hidden, const Tensor& action) const override {
    return forward_selected_group(backend_, torso_->weights().back(), hidden, action,
                                  head_->atom_count());
  }

  Tensor forward_values(const Tensor& hidden) const override {
    return forward_softmax_means(backend_, torso_->weights().back(), hidden,
                                 head_->get_softmax_support());
  }

  Tensor compute_normalized_values(const Tensor& observations, Random* noise,
                                   RecurrentState* recurrent) override {
    const torch::NoGradGuard no_grad;
    if (device_inference_ && DeviceInference::supports_batch(observations, recurrent))
      return device_inference_->run(observations, noise, recurrent);
    if (has_separable_output_)
      return forward_values(forward_hidden(observations, noise, recurrent));
    if (weights_.is_cpu()) return head_->compute_values(forward(observations, noise, recurrent));
    move_state_to_device(recurrent, weights_.device());
    const Tensor values =
        head_->compute_values(forward(observations.to(weights_.device()), noise, recurrent));
    move_state_to_device(recurrent, at::kCPU);
    return values.cpu();
  }

  int64_t state_size() const override { return state_size_; }

  std::vector<LayerActivations> compute_activations(const Tensor& observations,
                                                    RecurrentState* recurrent) override {
    const torch::NoGradGuard no_grad;
    std::vector<LayerActivations> views;
    move_state_to_device(recurrent, weights_.device());
    Tensor features = extract_features(observations.to(weights_.device()), &views).to_dense();
    // With several parts the extractor's layers are parallel, so only their output is shown.
    if (!is_single_image_) views = {{user_torso_ ? "features" : "inputs", features}};
    if (entry_) features = entry_->forward_with_activations(features, views);
    if (cell_) {
      features = unroll(features, recurrent);
      views.back() = {"memory", features};
    }
    const auto apply_layers = [&](const Tensor& input) { return record_streams(input, views); };
    const Tensor outputs = head_->forward(features, apply_layers, nullptr);
    const bool has_direct_weights = !is_dueling_ && head_->atom_count() == 1;
    views.back() = {"actions", denormalize(head_->compute_values(outputs)),
                    has_direct_weights ? views.back().weight : Tensor()};
    if (const auto [returns, probs] = head_->compute_distribution(outputs); returns.defined())
      views.back().distribution = {denormalize(returns).cpu(), probs.cpu()};
    move_state_to_device(recurrent, at::kCPU);
    for (LayerActivations& view : views) {
      // Averages over the rows per sample of a multi-row head.
      view.activations =
          view.activations.reshape({features.size(0), -1, view.activations.size(1)}).mean(1).cpu();
      if (view.weight.defined()) view.weight = view.weight.cpu();
    }
    return views;
  }

  const Head& head() const override { return *head_; }

  void rescale(const ValueNormalization& normalization) override {
    if (normalization == value_normalization()) return;
    const torch::NoGradGuard no_grad;
    const auto rescaling = head_->compute_rescaling(value_normalization(), normalization);
    const Tensor matrix = rescaling.matrix.to(weights_.options());
    const int64_t atom_count = head_->atom_count();
    // The advantages are mean-centered, so their shift cancels.
    for (const auto& stack : is_dueling_ ? std::vector{value_, advantage_} : std::vector{torso_}) {
      const DenseWeights& layer = stack->last_layer();
      for (const Tensor& tensor :
           {layer.weight, layer.bias, layer.weight_sigma, layer.bias_sigma}) {
        if (!tensor.defined()) continue;
        const Tensor per_atom = tensor.view({tensor.size(0) / atom_count, atom_count, -1});
        per_atom.copy_(matrix.matmul(per_atom));
      }
      layer.bias.view({-1, atom_count}).add_(rescaling.shift.to(weights_.options()));
    }
    set_value_normalization(normalization);
  }

  void initialize(Random& random) override {
    for (const auto& conv : convs_) conv->initialize(random);
    if (entry_) entry_->initialize(random, 0);
    if (cell_) cell_->initialize(random);
    for (const auto& stack : {torso_, value_, advantage_}) stack->initialize(random, noisy_sigma_);
    head_->initialize(random);
  }

  void calibrate_pixel_scale(const Tensor& observations, Communicator& communicator) override {
    for (const auto& conv : convs_) conv->calibrate_pixel_scale(observations, communicator);
  }

  std::vector<NamedTensor> get_named_tensors() const override { return tensors_; }
  const std::vector<Tensor>& leaves() const override { return leaves_; }
  const UserTorso* user_torso() const override { return user_torso_.get(); }
  const Tensor& weights() const override { return weights_; }

  InputNormalization get_input_normalization() const override {
    return encoder_->get_input_normalization();
  }
  void set_input_normalization(const InputNormalization& input_normalization) override {
    encoder_->set_input_normalization(input_normalization);
  }

 private:
  LayerInput extract_features(const Tensor& observations,
                              std::vector<LayerActivations>* views = nullptr) {
    if (user_torso_) return {user_torso_->forward(observations)};
    LayerInput input = encoder_->forward(observations);
    for (size_t i = 0; i < convs_.size(); ++i) {
      const Tensor features = convs_[i]->forward(encoder_->encode_image(observations, i), views);
      Tensor& values = input.numeric_values;
      values = values.defined() ? torch::cat({values, features}, 1) : features;
    }
    return input;
  }

  LayerInput compute_head_input(const Tensor& observations, RecurrentState* recurrent) {
    LayerInput input = extract_features(observations);
    if (entry_) input = {entry_->forward(input)};
    if (cell_) input = {unroll(input.numeric_values, recurrent)};
    return input;
  }

  Tensor compute_outputs(const Tensor& observations, Random* noise, RecurrentState* recurrent) {
    LayerInput input = compute_head_input(observations, recurrent);
    const auto apply_layers = [&](const Tensor& features) {
      input.numeric_values = features;
      return forward_streams(input, noise);
    };
    return head_->forward(Tensor(input.numeric_values), apply_layers, noise);
  }

  // Dueling DQN (Wang et al., 2016): Q(s, a) = V(s) + A(s, a) - mean_a A(s, a).
  Tensor forward_streams(const LayerInput& input, Random* noise) {
    if (!is_dueling_) return torso_->forward(input, noise);
    const LayerInput hidden = torso_->empty() ? input : LayerInput{torso_->forward(input, noise)};
    const Tensor value = value_->forward(hidden, noise);
    return center_groups(backend_, advantage_->forward(hidden, noise), value);
  }

  // `forward_streams` with the stock operators; appends each layer's activations to `views`.
  Tensor record_streams(const Tensor& features, std::vector<LayerActivations>& views) {
    Tensor hidden = torso_->forward_with_activations(features, views);
    if (!is_dueling_) return hidden;
    std::vector<LayerActivations> value_views;
    const Tensor state_value = value_->forward_with_activations(hidden, value_views);
    Tensor outputs =
        center_groups(Backend{}, advantage_->forward_with_activations(hidden, views), state_value);
    if (value_views.size() == 2) {
      LayerActivations& merged_view = views[views.size() - 2];
      merged_view = {"advantage and value",
                     torch::cat({merged_view.activations, value_views[0].activations}, 1),
                     torch::cat({merged_view.weight, value_views[0].weight}), merged_view.relu};
    }
    return outputs;
  }

  Tensor unroll(const Tensor& gates, RecurrentState* recurrent) {
    if (recurrent != nullptr) return cell_->forward(gates, *recurrent);
    RecurrentState zero_state{weights_.new_zeros({gates.size(0), state_size_})};
    return cell_->forward(gates, zero_state);
  }

  Backend backend_;
  double noisy_sigma_;
  bool is_dueling_;
  bool is_single_image_ = false;
  bool has_separable_output_ = false;
  int64_t state_size_;
  std::shared_ptr<Encoder> encoder_;  // null if `user_torso_` is set
  std::shared_ptr<UserTorso> user_torso_;
  std::vector<std::shared_ptr<ConvTorso>> convs_;
  std::shared_ptr<DenseStack> entry_;    // may be null
  std::shared_ptr<RecurrentCell> cell_;  // null unless recurrent
  std::shared_ptr<DenseStack> torso_;
  std::shared_ptr<DenseStack> value_;
  std::shared_ptr<DenseStack> advantage_;
  std::shared_ptr<HeadModule> head_;
  std::vector<NamedTensor> tensors_;
  std::vector<Tensor> leaves_;
  Tensor weights_;
  std::optional<DeviceInference> device_inference_;
};

}  // namespace

std::unique_ptr<Network> make_network(const Backend& backend, const NetworkConfig& config,
                                      const Spec& spec, std::shared_ptr<Head> head) {
  if (!head) head = make_head(backend, config.head);
  return std::make_unique<QNetwork>(backend, config, spec, head);
}

}  // namespace dqn
