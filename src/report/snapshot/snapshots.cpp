#include "report/snapshot/snapshots.h"

#include <fstream>

#include "core/files.h"
#include "env/spec_json.h"
#include "eval/grid_map.h"
#include "eval/importance.h"
#include "net/layout.h"
#include "replay/replay_buffer.h"
#include "storage/run_directory.h"

namespace dqn {
namespace {

using snapshot::Json;
using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

constexpr int kSnapshotFormat = 1;
constexpr const char* kSelectedPolicyKey = "portrait";
constexpr int64_t kMaxFrames = 32;
constexpr int64_t kMaxSectors = 120;
constexpr int64_t kMaxBatchMarkers = 128;
constexpr int64_t kMaxNamedActions = 1024;
constexpr auto kMinInterval = std::chrono::seconds(2);

int64_t compute_frame_interval(int64_t step_count) {
  int64_t interval = 32;
  while (step_count / interval >= kMaxFrames) interval *= 2;
  return interval;
}

// The page uses these fields to label the listed observations and the first layer's inputs.
Json list_non_image_fields(const NetworkConfig& config, const Spec& spec) {
  Json fields = Json::array();
  for (const Part& part : make_built_in_layout(config, spec).parts) {
    if (std::ssize(fields) == kMaxNamedActions) break;
    fields.push_back({{"name", part.name},
                      {"size", part.size},
                      {"categories", part.categories},
                      {"first", part.first_category}});
  }
  return fields;
}

Json list_final_returns(const EvaluationResult& result) {
  Json json{{"returns", result.list_returns()}};
  for (const EpisodeResult& episode : result.episodes) {
    if (episode.baseline_return) json["baseline_returns"].push_back(*episode.baseline_return);
  }
  return json;
}

// Sector s starts at slot s * slots / sector_count.
Json summarize_replay_ring(const ReplayBuffer& replay) {
  const RingBuffer& ring = replay.ring();
  const int64_t sector_count = std::min(kMaxSectors, ring.slot_count());
  std::vector<int64_t> occupied_counts(sector_count);
  std::vector<int64_t> positive_counts(sector_count);
  std::vector<int64_t> negative_counts(sector_count);
  for (int64_t index = 0, sector = -1, sector_end = 0; index < ring.size(); ++index) {
    const int64_t slot = ring.slot(index);
    while (slot >= sector_end) sector_end = (++sector + 1) * ring.slot_count() / sector_count;
    ++occupied_counts[sector];
    positive_counts[sector] += ring.reward(slot) > 0 ? 1 : 0;
    negative_counts[sector] += ring.reward(slot) < 0 ? 1 : 0;
  }
  // Prioritized samples are sorted by slot, so a large batch is strided instead of truncated.
  const auto sampled_slots = replay.sampled_slots();
  std::vector<int64_t> batch_slots;
  const size_t stride = (sampled_slots.size() + kMaxBatchMarkers - 1) / kMaxBatchMarkers;
  for (size_t i = 0; i < sampled_slots.size(); i += stride) batch_slots.push_back(sampled_slots[i]);
  return {{"slots", ring.slot_count()},  {"size", ring.size()},     {"head", ring.head()},
          {"capacity", ring.capacity()}, {"held", occupied_counts}, {"positive", positive_counts},
          {"negative", negative_counts}, {"batch", batch_slots}};
}

}  // namespace

SnapshotRecorder::SnapshotRecorder(const std::filesystem::path& directory, Trainer& trainer)
    : path_(directory / kSnapshotsFile),
      trainer_(trainer),
      write_limiter_{Clock::now() + kMinInterval} {
  json_ = {{"format", kSnapshotFormat}, {"frames", Json::array()}};
  const Config& config = trainer.config();
  const NetworkConfig& network = config.learner.network;
  Spec spec = trainer.spec();
  if (spec.actions > kMaxNamedActions) spec.action_names.clear();
  spec.fields.resize(std::min<size_t>(spec.fields.size(), kMaxNamedActions));
  json_["spec"] = spec_to_json(spec);
  const std::vector<NamedInput> inputs = list_inputs(trainer.spec());
  if (std::ssize(inputs) == spec.observation_size() && std::ssize(inputs) <= kMaxNamedActions) {
    for (const NamedInput& input : inputs) json_["spec"]["inputs"].push_back(input.name);
  }
  if (!spec.fields.empty() && find_image_part(network, trainer.spec()))
    json_["spec"]["observation"]["beside_images"] = list_non_image_fields(network, trainer.spec());
  if (GridMap::is_applicable(config)) json_["lattice"] = lattice_.emplace(config).describe();

  // Snapshots are only for display, so an unreadable file is discarded.
  Json existing = Json::parse(std::ifstream(path_), nullptr, /*allow_exceptions=*/false);
  if (existing.contains("format") && existing["format"] == kSnapshotFormat) {
    const auto is_past = [&](Json& frame) {
      return frame.is_object() && frame["step"].is_number() && frame["step"] <= trainer.steps();
    };
    for (Json& frame : existing["frames"]) {
      if (is_past(frame)) json_["frames"].push_back(std::move(frame));
    }
    if (is_past(existing[kSelectedPolicyKey]))
      json_[kSelectedPolicyKey] = std::move(existing[kSelectedPolicyKey]);
  }
  capture_frame();
}

Json SnapshotRecorder::make_frame(QFunction& policy) const {
  Json frame{{"step", trainer_.steps()}, {"episode", trainer_.episodes()}};
  if (lattice_) frame["values"] = lattice_->compute_q_values(policy);
  const ReplayBuffer* replay = trainer_.agent().replay();
  // Offline, the replay buffer is constant.
  if (replay != nullptr && trainer_.online_loop() != nullptr)
    frame["ring"] = summarize_replay_ring(*replay);
  return frame;
}

void SnapshotRecorder::capture_frame() {
  auto& frames = json_["frames"].get_ref<Json::array_t&>();
  frames.push_back(make_frame(trainer_.agent().policy()));
  const int64_t interval = compute_frame_interval(trainer_.steps());
  const auto duplicates = std::ranges::unique(
      frames, {}, [&](const Json& frame) { return frame["step"].get<int64_t>() / interval; });
  frames.erase(duplicates.begin(), duplicates.end());
  next_step_ = (trainer_.steps() / interval + 1) * interval;
}

void SnapshotRecorder::record_policy(double train_seconds,
                                     const std::optional<EvaluationResult>& final_episodes,
                                     std::vector<double> importances) {
  QFunction& policy = trainer_.get_best_policy();
  Json frame = make_frame(policy);
  frame["policy_step"] = trainer_.periodic_evaluator().get_policy_step();
  const Seconds timeout(std::max(1.0, train_seconds / 100));
  if (trainer_.online_loop() != nullptr)
    frame["played"] = snapshot::record_episode(trainer_, timeout);
  if (final_episodes) {
    frame["final"] = list_final_returns(*final_episodes);
    const EpisodeResult& worst = final_episodes->get_worst_episode();
    if (worst.seed && worst.total_reward < std::ranges::max(final_episodes->list_returns()))
      frame["worst"] = snapshot::record_episode(trainer_, timeout, worst.seed);
  }
  const ReplayBuffer* replay = trainer_.agent().replay();
  const Spec& spec = trainer_.spec();
  if (replay != nullptr && replay->size() > 0 && policy.state_size() == 0 && !lattice_ &&
      !find_image_part(trainer_.config().learner.network, spec)) {
    DecisionSample sample(spec, /*state_size=*/0);
    sample.add_replay(replay->ring());
    const Decisions decisions = sample.get_decisions();
    if (importances.empty()) {
      for (const InputImportance& input :
           measure_importance(policy, spec, list_inputs(spec), decisions))
        importances.push_back(input.value_loss);
    }
    frame["slices"] = snapshot::compute_slices(policy, spec, decisions.observations, importances);
  }
  json_[kSelectedPolicyKey] = std::move(frame);
  write();
}

void SnapshotRecorder::write() {
  replace_derived_file(path_,
                       json_.dump(-1, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace));
}

void SnapshotRecorder::on_timer() {
  write_limiter_.run_if_due([&] { write(); });
}

void SnapshotRecorder::after_periodic_checkpoint() {
  // On an external environment, steps triggered by the wall clock would break determinism.
  if (trainer_.config().evaluation.has_step_budget) return;
  run_interruptibly([&] { policy_record_limiter_.run_if_due([&] { record_policy(0); }); });
}

void SnapshotRecorder::RateLimiter::run_if_due(const std::function<void()>& task) {
  const auto start_time = Clock::now();
  if (start_time < next_time) return;
  task();
  next_time =
      start_time + std::max<Clock::duration>(kMinInterval, 100 * (Clock::now() - start_time));
}

}  // namespace dqn
