// Runs ranks as threads, so that tests can inspect each. tests/run/test_ranks.py uses real MPI.

#include <barrier>
#include <thread>

#include "agent/learner.h"
#include "agent/normalization/observation_normalizer.h"
#include "core/machine.h"
#include "run/presets.h"
#include "support/tensors.h"
#include "support/test_doubles.h"
#include "support/variants.h"

namespace dqn::test {
namespace {

class TwoThreadCommunicator final : public Communicator {
 public:
  struct SharedState {
    std::barrier<> barrier{2};
    std::array<const void*, 2> buffers{};
  };

  TwoThreadCommunicator(SharedState& shared, int rank) : shared_(shared), rank_(rank) {}
  [[nodiscard]] int rank() const override { return rank_; }
  [[nodiscard]] int size() const override { return 2; }
  void all_reduce_sum(std::span<float> values) override { add_peer_values(values); }
  void all_reduce_sum(std::span<double> values) override { add_peer_values(values); }

 private:
  template <class T>
  void add_peer_values(std::span<T> values) {
    const std::vector<T> local_values(values.begin(), values.end());
    shared_.buffers.at(rank_) = local_values.data();
    shared_.barrier.arrive_and_wait();
    for (size_t i = 0; i < local_values.size(); ++i)
      values[i] += static_cast<const T*>(shared_.buffers.at(1 - rank_))[i];
    shared_.barrier.arrive_and_wait();
  }

  SharedState& shared_;
  int rank_;
};

void run_on_two_ranks(const std::function<void(Communicator&)>& task) {
  TwoThreadCommunicator::SharedState shared;
  TwoThreadCommunicator root(shared, 0);
  TwoThreadCommunicator peer(shared, 1);
  const std::jthread peer_thread([&] { task(peer); });
  task(root);
}

}  // namespace

TEST_CASE("two ranks with half a batch each get the gradient of one rank with the full batch") {
  const Spec spec{.shape = {2, 9, 9}, .actions = 3};
  Random rng(1, "batch");
  const Tensor action_scores = make_normal_tensor({40, 3}, rng);
  const Transitions full_batch{.observation = make_normal_tensor({40, 2, 9, 9}, rng),
                               .action = action_scores.argmax(1),
                               .reward = make_normal_tensor({40}, rng),
                               .discount = make_normal_tensor({40}, rng).sigmoid(),
                               .next_observation = make_normal_tensor({40, 2, 9, 9}, rng),
                               .weight = make_normal_tensor({40}, rng).sigmoid()};
  for (const std::string& variant : make_variants(5, 4)) {
    if (variant.find("noisy") != std::string::npos) continue;  // Noise differs per rank.
    CAPTURE(variant);
    const Options options = override_options(preset("grid"), variant);
    ThreadPool thread_pool;
    Learner single_rank_learner({true, false, &thread_pool}, resolve_config(options).learner, spec);
    std::array<Tensor, 2> gradients;
    run_on_two_ranks([&](Communicator& communicator) {
      Options rank_options = options;
      rank_options.seed += communicator.rank();
      ThreadPool rank_thread_pool;
      Learner learner({.fused = true, .thread_pool = &rank_thread_pool},
                      resolve_config(rank_options).learner, spec, communicator);
      Transitions half_batch = full_batch;
      for (Tensor* column :
           {&half_batch.observation, &half_batch.action, &half_batch.reward, &half_batch.discount,
            &half_batch.next_observation, &half_batch.weight}) {
        *column = column->narrow(0, 20 * communicator.rank(), 20);
      }
      gradients.at(communicator.rank()) = compute_flat_gradient(learner, half_batch);
    });
    CHECK(gradients[0].equal(gradients[1]));
    CHECK(compute_relative_error(gradients[0],
                                 compute_flat_gradient(single_rank_learner, full_batch)) < 1e-5);
  }
}

TEST_CASE("ranks with the same CPU affinity divide the CPUs") {
  run_on_two_ranks([](Communicator& communicator) {
    CHECK(count_rank_cpus(communicator) <= std::max(count_usable_cpus() / 2, 1));
  });
}

TEST_CASE("observation normalization pools the samples of all ranks") {
  run_on_two_ranks([](Communicator& communicator) {
    ObservationNormalizer normalizer({.shape = {1}, .actions = 1}, resolve_network({}));
    for (const float value :
         communicator.is_root() ? std::array{1.0F, 3.0F} : std::array{9.0F, 11.0F}) {
      normalizer.add_observation(reinterpret_cast<const std::byte*>(&value));
    }
    const InputNormalization normalization = normalizer.compute_normalization(communicator);
    CHECK(normalization.mean[0] == 6);
    CHECK(normalization.scale[0] == doctest::Approx(1 / std::sqrt(17.0)));
  });
}

}  // namespace dqn::test
