#include "env/spec_json.h"

#include <nlohmann/json.hpp>

#include "env/check.h"

namespace dqn {

using Json = nlohmann::ordered_json;

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Goals, achieved, desired, fields, tell_termination)

void to_json(Json& json, const Field& field) {
  json = {{"name", field.name},
          {"size", field.size},
          {"categories", field.categories},
          {"first", field.first}};
  if (!field.shape.empty()) json["shape"] = field.shape;
  if (field.bytes) json["brightest"] = field.brightest;
  if (!field.labels.empty()) json["labels"] = field.labels;
}

void from_json(const Json& json, Field& field) {
  field = {.name = json.at("name"),
           .size = json.at("size"),
           .categories = json.at("categories"),
           .first = json.at("first"),
           .shape = json.value("shape", Field().shape),
           .bytes = json.contains("brightest"),
           .brightest = json.value("brightest", Field().brightest),
           .labels = json.value("labels", Field().labels)};
}

void to_json(Json& json, const Choice& choice) {
  json = {{"count", choice.count}, {"start", choice.first}};
}

void from_json(const Json& json, Choice& choice) {
  choice = {.count = json.at("count"), .first = json.at("start")};
}

Json spec_to_json(const Spec& spec) {
  Json json{{"observation",
             {{"shape", spec.shape},
              {"dtype", spec.type == ObservationType::uint8 ? "uint8" : "float32"},
              {"fields", spec.fields},
              {"brightest", spec.brightest},
              {"frames", spec.frames},
              {"zero_padded", spec.zero_padded}}},
            {"actions",
             {{"count", spec.actions},
              {"start", spec.first_action},
              {"masked", spec.masked},
              {"names", spec.action_names}}},
            {"time_limit", spec.time_limit},
            {"reward_scale", spec.reward_scale}};
  if (!spec.layout.empty()) json["observation"]["layout"] = Json::parse(spec.layout);
  if (!spec.log_schema.empty()) json["log_schema"] = Json::parse(spec.log_schema);
  if (!spec.input_names.empty()) json["observation"]["names"] = spec.input_names;
  if (spec.goals) json["observation"]["goals"] = *spec.goals;
  if (spec.choices.empty()) return json;
  json["actions"].update({{"choices", spec.choices},
                          {"shape", spec.action_shape},
                          {"dtype", spec.action_dtype},
                          {"tuple", spec.action_is_tuple},
                          {"numbered", spec.numbered}});
  return json;
}

Spec spec_from_json(const Json& json) {
  const Json& observation = json.at("observation");
  const Json& actions = json.at("actions");
  Spec spec{.shape = observation.at("shape"),
            .actions = actions.at("count"),
            .time_limit = json.at("time_limit"),
            .type = observation.at("dtype") == "uint8" ? ObservationType::uint8
                                                       : ObservationType::float32,
            .masked = actions.at("masked"),
            .first_action = actions.at("start"),
            .action_names = actions.at("names"),
            .fields = observation.at("fields"),
            .brightest = observation.value("brightest", Spec().brightest),
            .frames = observation.value("frames", Spec().frames),
            .zero_padded = observation.value("zero_padded", false),
            .reward_scale = json.value("reward_scale", 1.0),
            .choices = actions.value("choices", Spec().choices),
            .action_shape = actions.value("shape", Spec().action_shape),
            .action_dtype = actions.value("dtype", Spec().action_dtype),
            .numbered = actions.value("numbered", false),
            .action_is_tuple = actions.value("tuple", false),
            .input_names = observation.value("names", Spec().input_names)};
  if (observation.contains("layout")) spec.layout = observation["layout"].dump();
  if (json.contains("log_schema")) spec.log_schema = json["log_schema"].dump();
  if (observation.contains("goals")) spec.goals = observation["goals"].get<Goals>();
  return complete_spec(spec);
}

}  // namespace dqn
