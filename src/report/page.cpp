#include "report/page.h"

#include <absl/strings/str_replace.h>

#include <fstream>

#include "core/assets.h"
#include "core/text.h"
#include "report/health.h"
#include "storage/run_directory.h"

namespace dqn::report {
namespace {

constexpr std::string_view kPlotlyAsset = "plotly.min.js";

// Escapes "<", which JSON has only in strings, so that no text can close the <script> element.
std::string escape_for_script(std::string_view json) {
  return absl::StrReplaceAll(json, {{"<", "\\u003c"}});
}

std::string render_page(const Json& data, std::string_view snapshots) {
  std::string scripts;
  for (const auto& [path, text] : list_assets()) {
    if (path.ends_with(".js") && path != kPlotlyAsset) scripts += text;
  }
  const std::string json =
      data.dump(-1, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace);
  return fill_template(get_asset("report/page/page.html"),
                       {{"style", get_asset("report/page/page.css")},
                        {"plotly", get_asset(kPlotlyAsset)},
                        {"scripts", scripts},
                        {"data", escape_for_script(json)},
                        {"snapshots", escape_for_script(snapshots)}});
}

Json convert_to_columns(const std::vector<CurvePoint>& points) {
  Json columns{{"episode", Json::array()}, {"step", Json::array()}, {"value", Json::array()}};
  for (const CurvePoint& point : points) {
    columns["episode"].push_back(point.episode);
    columns["step"].push_back(point.step);
    columns["value"].push_back(point.value);
  }
  return columns;
}

}  // namespace

bool has_plotly() {
  return !get_asset(kPlotlyAsset).empty();
}

bool is_report(const std::filesystem::path& file) {
  std::string file_prefix(1024, '\0');
  std::ifstream(file).read(file_prefix.data(), std::ssize(file_prefix));
  return file_prefix.find("<title>dqn report</title>") != std::string::npos;
}

std::string render_run_page(const RunFiles& run, const Json& options, const std::string& command) {
  const std::string text = read_json_object(run.directory / kSnapshotsFile).first;
  const Curves& curves = run.curves;
  Json data{{"name", get_directory_name(run.directory)},
            {"command", command},
            {"options", options},
            {"summary", run.summary},
            {"episodes", curves.episode_count},
            {"window", curves.window_size},
            {"returns", convert_to_columns(curves.returns)},
            {"rolling", convert_to_columns(curves.rolling_mean)},
            {"loss", convert_to_columns(curves.loss)},
            {"epsilon", convert_to_columns(curves.epsilon)},
            {"evaluation", convert_to_columns(curves.evaluation)},
            {"health", check_health(run)}};
  data["explanation"] = read_json_object(run.directory / kExplanationFile).second;
  data["explanation"].erase("typical_values");
  // JavaScript would round a seed of 64 bits.
  if (const Json seed = run.summary.value("worst_seed", Json()); seed.is_number())
    data["summary"]["worst_seed"] = seed.dump();
  if (run.kind != nullptr) data.update(run.kind->read_page_data(run.directory));
  return render_page(data, text);
}

std::string render_comparison_page(const Comparison& comparison) {
  Json data{{"differing", comparison.differing_options}};
  for (const RunGroup& group : comparison.groups) data["groups"].push_back(describe_group(group));
  return render_page(data, "{}");
}

}  // namespace dqn::report
