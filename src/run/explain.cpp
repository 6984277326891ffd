#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "core/error.h"
#include "core/text.h"
#include "env/choices.h"
#include "env/input_names.h"
#include "eval/explanation.h"
#include "report/run_files.h"
#include "run/policy_session.h"
#include "storage/run_directory.h"
#include "table/numbers.h"
#include "train/resources.h"

namespace dqn {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;

// Empty if the run has none, or `run` is another policy file than its own.
Json read_stored_explanation(const fs::path& run) {
  if (!fs::is_directory(run) && run.filename() != kPolicyFile) return Json::object();
  return report::read_json_object((fs::is_directory(run) ? run : run.parent_path()) /
                                  kExplanationFile)
      .second;
}

Json measure_explanation(const fs::path& run, EvalRequest request) {
  request.settings.push_back({"baseline", ""});
  Json explanation;
  PolicySession::open(run, request, [&](PolicySession& session) {
    DecisionSample sample(session.spec(), session.policy().state_size());
    const EvaluationResult result = session.run_episodes(session.policy(), {.decisions = &sample});
    const auto play_tree = [&](QFunction& tree, DecisionSample* visited) {
      return visited != nullptr
                 ? session.run_episodes(tree, {.decisions = visited}, "episodes for the tree")
                 : session.run_episodes(tree, {});
    };
    const ExplanationEpisodes episodes{result, play_tree};
    explanation =
        explain_policy(session.policy(), session.spec(), sample.get_decisions(), &episodes);
  });
  return explanation;
}

float parse_input_value(const NamedInput& input, const std::string& text) {
  if (input.labels.empty()) {
    const double value = parse_number(text).get_value();
    if (std::isfinite(static_cast<float>(value))) return static_cast<float>(value);
    throw InputError(fmt::format("observation: {} must be a number, got {:?}", input.name, text));
  }
  const auto label = std::ranges::find(input.labels, text);
  if (label != input.labels.end()) return static_cast<float>(label - input.labels.begin());
  throw InputError("observation: " + format_unknown_name(input.name, text, input.labels));
}

Tensor parse_decision_mask(const Spec& spec, const std::vector<std::string>& texts) {
  const int64_t expected_size = spec.masked ? get_env_mask_size(spec) : 0;
  if (std::ssize(texts) != expected_size)
    throw InputError(
        fmt::format("mask: the policy takes {} values, got {}", expected_size, texts.size()));
  if (!spec.masked) return {};
  std::vector<uint8_t> env_mask;
  for (const std::string& text : texts) {
    if (text != "0" && text != "1")
      throw InputError(fmt::format("mask: expected 0 or 1, got {:?}", text));
    env_mask.push_back(text == "1" ? 1 : 0);
  }
  const Tensor mask = make_mask_tensor(spec, 1);
  write_output_mask(spec, env_mask.data(), data<uint8_t>(mask));
  for (const uint8_t* first = data<uint8_t>(mask); const int64_t size : get_branch_sizes(spec)) {
    if (std::count(first, first + size, 1) == 0) throw InputError("mask: no action is legal");
    first += size;
  }
  return mask;
}

// A recurrent policy is taken to be at the start of an episode.
Decisions parse_decision(const Spec& spec, int64_t state_size, const ExplainRequest& request) {
  if (std::ssize(request.observation) != spec.observation_size()) {
    throw InputError(fmt::format("observation: the policy has {} inputs, got {} values",
                                 spec.observation_size(), request.observation.size()));
  }
  Decisions decision{make_host_tensor({1, spec.observation_size()}),
                     parse_decision_mask(spec, request.mask)};
  const std::span values(data(decision.observations), spec.observation_size());
  for (const NamedInput& input : list_inputs(spec)) {
    for (int64_t index = input.offset; index < input.offset + input.size; ++index)
      values[index] = parse_input_value(input, request.observation[index]);
  }
  if (spec.type != ObservationType::uint8) {
    if (const auto error =
            ObservationValidator(spec, /*is_flat=*/true).find_error(std::as_bytes(values)))
      throw InputError("observation: got " + *error);
  }
  if (state_size > 0) decision.states = make_host_tensor({1, state_size}).zero_();
  return decision;
}

}  // namespace

std::string explain(const fs::path& run, const ExplainRequest& request) {
  SavedPolicy saved = open_trusted_policy(run, request.trust);
  Json explanation = request.episodes ? Json::object() : read_stored_explanation(run);
  if (explanation.empty() && !request.episodes && is_offline(saved.metadata().options)) {
    throw InputError(fmt::format(
        "{} has no {}; `dqn resume` on the run writes it, or --env measures it on an environment",
        run.string(), kExplanationFile));
  }
  EvalRequest episodes = request.episodes.value_or(EvalRequest());
  episodes.trust |= request.trust;
  if (explanation.empty()) explanation = measure_explanation(run, episodes);
  if (!request.observation.empty()) {
    const TorchThreadGuard thread_guard;
    saved.override_risk(episodes.settings);
    const auto policy = saved.load(Backend{});
    const Spec& spec = saved.metadata().spec;
    explanation["decision"] = explain_observation(
        *policy, spec, explanation, parse_decision(spec, policy->state_size(), request));
  }
  explanation.erase("typical_values");
  return dump_explanation(explanation);
}

}  // namespace dqn
