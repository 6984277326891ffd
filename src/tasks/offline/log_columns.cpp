#include "tasks/offline/log_columns.h"

#include <fmt/ranges.h>
#include <fnmatch.h>

#include <set>

#include "core/text.h"
#include "env/choices.h"
#include "tasks/offline/column_names.h"

namespace dqn {
namespace {

using Row = std::vector<std::string>;
using InputColumn = LogColumns::InputColumn;

// Roles that several columns can share.
enum class Usage : uint8_t { kUnassigned, kObservation, kCategory, kIgnore, kNext, kMask };
constexpr std::array<std::string_view, 6> kUsageNames{"",       "observation",      "category",
                                                      "ignore", "next_observation", "mask"};

int64_t count_columns(const Row& row) {
  return row.rend() -
         std::ranges::find_if(row.rbegin(), row.rend(), std::not_fn(&std::string::empty));
}

// Returns the index of the record with the most expected column names, and their count.
std::pair<int64_t, int64_t> find_best_header(const TableSample& sample,
                                             const LogColumns::Request& request) {
  std::set<std::string> expected_names;
  for (const std::string& pair : split(request.data_columns, ','))
    expected_names.insert(to_lower_case(trim(pair.substr(pair.find('=') + 1))));
  if (request.schema != nullptr) {
    for (const Field& field : expand_fields(request.schema->spec))
      expected_names.insert(to_lower_case(field.name));
  }
  std::pair<int64_t, int64_t> best;
  for (int64_t record = 0; record < std::ssize(sample); ++record) {
    const int64_t count = std::ranges::count_if(sample[record], [&](const std::string& cell) {
      return !cell.empty() && !parse_number(cell).is_valid() &&
             (is_role_name(cell) ||
              expected_names.contains(to_lower_case(parse_field_name(cell).name)));
    });
    if (count > best.second) best = {record, count};
  }
  return best;
}

class RoleAssigner {
  using enum LogColumns::Role;
  static constexpr auto& kRoleNames = LogColumns::kRoleNames;

 public:
  RoleAssigner(const TableSample& sample, const LogColumns::Request& request, LogColumns& columns)
      : rows_(std::span(sample).subspan(std::min(columns.first_record, std::ssize(sample)))),
        request_(request),
        columns_(columns),
        usages_(columns.names.size()) {}

  // data_columns takes precedence. The schema's roles apply to the columns that the table has.
  void assign_explicit_roles() {
    for (const std::string& pair : split(request_.data_columns, ',')) {
      const std::vector<std::string> parts = split(pair, '=');
      const std::string role = parts.size() == 2 ? to_lower_case(parts[0]) : "";
      if (role.empty() || (std::ranges::count(kRoleNames, role) == 0 &&
                           std::ranges::count(kUsageNames, role) == 0)) {
        throw InputError(fmt::format(
            "data_columns must have the form episode=Customer,reward=5, with roles {}{}; got {:?}",
            fmt::join(kRoleNames, ", "), fmt::join(kUsageNames, ", "), pair));
      }
      if (!assign_role(role, parts[1], /*is_override=*/true)) {
        throw columns_.make_error("data_columns names {:?}, which is none of {}", parts[1],
                                  format_names());
      }
    }
    if (request_.schema == nullptr) return;
    for (const auto& [role, name] : request_.schema->roles)
      assign_role(to_lower_case(role), name, /*is_override=*/false);
  }

  // Returns whether the header has a column for each of `fields`.
  bool assign_inputs_by_name(const std::vector<Field>& fields) {
    std::map<std::string, int64_t> indexes;
    for (int64_t column = std::ssize(usages_) - 1; column >= 0; --column)
      indexes[to_lower_case(get_field(column).name)] = column;
    std::vector<InputColumn> matches;
    for (const Field& field : fields) {
      auto it = indexes.find("obs." + to_lower_case(field.name));
      if (it == indexes.end()) it = indexes.find(to_lower_case(field.name));
      if (it == indexes.end()) {
        missing_field_ = field.name;
        return false;
      }
      matches.push_back(make_input(it->second, field));
    }
    for (const auto& input : matches) usages_[input.column] = Usage::kObservation;
    columns_.inputs = std::move(matches);
    return true;
  }

  // The schema may list a mask column as part of the observation too.
  void assign_masks() {
    const LogSchema* schema = request_.schema;
    if (schema != nullptr && !schema->spec.masked) return;
    std::map<int64_t, int64_t> by_index;
    for (int64_t column = 0; column < std::ssize(usages_); ++column) {
      const auto index = parse_mask_index(columns_.names[column]);
      if (usages_[column] == Usage::kMask) columns_.masks.push_back({column, get_field(column)});
      // The last column with an index wins: --record writes the masks after the observation.
      if (index && (schema != nullptr || is_unassigned(column))) by_index[*index] = column;
    }
    if (columns_.masks.empty()) {
      for (const auto& [index, column] : by_index) {
        columns_.masks.push_back({column, get_field(column)});
        if (is_unassigned(column)) usages_[column] = Usage::kMask;
      }
    }
    // Demonstrations need no masks.
    if (schema == nullptr || (columns_.masks.empty() && request_.has_decisions)) return;
    std::vector<InputColumn> ordered_masks;
    for (int64_t index = 0; index < get_env_mask_size(schema->spec); ++index) {
      const bool is_named = index < std::ssize(schema->mask_columns);
      const std::string name =
          is_named ? schema->mask_columns[index] : fmt::format("action_mask_{}", index);
      const auto it = std::ranges::find_if(columns_.masks, [&](const InputColumn& mask) {
        return to_lower_case(mask.field.name) == to_lower_case(name) ||
               (!is_named && parse_mask_index(mask.field.name) == index);
      });
      if (it == columns_.masks.end()) {
        throw columns_.make_error(
            "the policy was trained with action masks, and needs a column for each of its {} "
            "entries, with 1 for a legal action; {} is missing",
            get_env_mask_size(schema->spec), name);
      }
      ordered_masks.push_back(*it);
    }
    columns_.masks = std::move(ordered_masks);
  }

  void assign_by_synonym() {
    for (size_t role = 0; role < columns_.by_role.size(); ++role) {
      if (columns_.by_role[role]) continue;
      size_t best_rank = SIZE_MAX;
      for (int64_t column = 0; column < std::ssize(usages_); ++column) {
        const size_t rank = get_synonym_rank(columns_.names[column], role);
        if (rank >= best_rank || !is_unassigned(column)) continue;
        best_rank = rank;
        columns_.by_role[role] = column;
      }
    }
    std::optional<int64_t>& time_column = columns_.by_role[kTime];
    for (int64_t column = 0; !time_column && column < std::ssize(usages_); ++column) {
      if (is_unassigned(column) && is_date_column(column)) time_column = column;
    }
    columns_.has_dates = time_column && is_date_column(*time_column);
    if (const auto flag = columns_.by_role[kTerminated])
      columns_.has_done_flag = normalize_name(columns_.names[*flag]).starts_with("done");
    for (const auto role : {kAction, kReward}) {
      if (columns_.by_role[role] || !request_.has_decisions) continue;
      throw columns_.make_error(
          "no column is called {0}; name it with --data-columns {0}=NAME, among {1}",
          kRoleNames[role], format_names());
    }
  }

  void assign_remaining() {
    for (int64_t column = 0; column < std::ssize(usages_); ++column) {
      const std::string& name = columns_.names[column];
      const bool is_explicit =
          usages_[column] == Usage::kObservation || usages_[column] == Usage::kCategory;
      const std::string key = normalize_name(name);
      const bool is_index =
          name.empty() || name.starts_with("Unnamed: ") || key == "index" || key == "indexlevel0";
      if (!is_explicit &&
          (!is_unassigned(column) || is_index || is_role_name(name) || is_date_column(column)))
        continue;
      const bool is_category = usages_[column] == Usage::kCategory || is_label_column(column);
      columns_.inputs.push_back({column, get_field(column), is_category, is_explicit});
    }
    pair_next_columns();
    std::set<std::string> seen_names;
    for (const InputColumn& input : columns_.inputs) {
      const std::string& name = columns_.names[input.column];
      if (!seen_names.insert(to_lower_case(name)).second)
        throw columns_.make_error("two columns are called {}", quote_cell(name));
    }
    if (columns_.inputs.empty()) throw columns_.make_error("no column remains for the observation");
  }

  // Fallback if the table's names differ from the spec's. A policy trained on a log requires names.
  void assign_inputs_in_order(const std::vector<Field>& fields) {
    const Spec& spec = request_.schema->spec;
    if (request_.schema->is_from_log ||
        (!spec.fields.empty() && spec.layout.empty() && !request_.has_decisions))
      throw columns_.make_error("the policy needs a column {}, but the table has only {}",
                                quote_cell(missing_field_), format_names());
    assign_remaining();
    if (columns_.inputs.size() != fields.size()) {
      std::vector<std::string> names(std::min<size_t>(columns_.inputs.size(), 30));
      for (size_t i = 0; i < names.size(); ++i) names[i] = columns_.inputs[i].field.name;
      throw columns_.make_error(
          "the observation has {} values, but {} columns are unassigned ({}); exclude extra "
          "columns with --data-columns ignore=NAME",
          fields.size(), columns_.inputs.size(), fmt::join(names, ", "));
    }
    for (size_t i = 0; i < fields.size(); ++i) {
      InputColumn& input = columns_.inputs[i];
      input = {input.column, fields[i], !fields[i].labels.empty(), false, input.next_column};
    }
  }

  // Sets `next_column` of each input and mask to the column with its value after the action.
  void pair_next_columns() {
    pair_by_name(strip_next_marker, columns_.inputs);
    pair_by_name(strip_next_marker, columns_.masks);
    if (!columns_.has_next_observations()) {
      const std::vector<InputColumn> backup = columns_.inputs;
      pair_by_name(strip_prime_marker, columns_.inputs);
      if (!std::ranges::all_of(columns_.inputs, [](auto& input) { return !!input.next_column; }))
        columns_.inputs = backup;
    }
    const std::vector<int64_t> used_columns = columns_.get_used_columns();
    std::vector<int64_t> next_columns;
    for (int64_t column = 0; column < std::ssize(usages_); ++column) {
      if (usages_[column] == Usage::kNext && !std::ranges::binary_search(used_columns, column))
        next_columns.push_back(column);
    }
    if (next_columns.empty()) return;
    // Pair the remaining next_observation columns by position.
    size_t unpaired_count = 0;
    for (InputColumn& input : columns_.inputs) {
      if (!input.next_column && unpaired_count++ < next_columns.size())
        input.next_column = next_columns[unpaired_count - 1];
    }
    if (unpaired_count == next_columns.size()) return;
    throw columns_.make_error(
        "next_observation names {} columns, but the observation has {}; they are "
        "paired in order, or by names such as X and next_X",
        next_columns.size(), unpaired_count);
  }

  void find_ignored() {
    for (int64_t column = 0; column < std::ssize(usages_); ++column) {
      const std::string& name = columns_.names[column];
      if (usages_[column] == Usage::kIgnore &&
          (is_role_name(name) || is_date_column(column) || strip_next_marker(name) ||
           strip_prime_marker(name)))
        columns_.ignored.push_back(column);
    }
  }

 private:
  bool is_unassigned(int64_t column) const {
    return usages_[column] == Usage::kUnassigned &&
           std::ranges::count(columns_.by_role, column) == 0;
  }

  Field get_field(int64_t column) const { return parse_field_name(columns_.names[column]); }

  // A log's integer codes are read as labels, so that each distinct code is validated once.
  InputColumn make_input(int64_t column, const Field& field) const {
    return {column, field,
            !field.labels.empty() || request_.schema->unseen_codes.contains(field.name)};
  }

  // Returns whether `selector` matches a column.
  bool assign_role(const std::string& role, const std::string& selector, bool is_override) {
    auto matches = match_columns(selector, /*is_pattern=*/is_override || request_.is_migrated());
    if (matches.empty() && role == "terminated" && (selector == "end" || selector == "always")) {
      columns_.is_end_terminal = true;
      columns_.is_row_terminal |= selector == "always";
      return true;
    }
    if (!is_override)
      std::erase_if(matches, [&](int64_t column) { return !is_unassigned(column); });
    const size_t index = std::ranges::find(kRoleNames, role) - kRoleNames.begin();
    if (index == kRoleNames.size()) {
      const size_t usage = std::ranges::find(kUsageNames, role) - kUsageNames.begin();
      for (const int64_t column : matches) usages_[column] = static_cast<Usage>(usage);
    } else if (!matches.empty() && (is_override || !columns_.by_role[index])) {
      columns_.by_role[index] = matches.front();
      columns_.is_explicit[index] = true;
    }
    return !matches.empty();
  }

  void pair_by_name(const auto& strip_marker, std::vector<InputColumn>& targets) {
    std::map<std::string, int64_t> by_stem;
    for (int64_t column = 0; column < std::ssize(usages_); ++column) {
      const auto stem = strip_marker(get_field(column).name);
      if (stem && (is_unassigned(column) || usages_[column] == Usage::kNext))
        by_stem[*stem] = column;
    }
    std::set<int64_t> paired_columns;
    for (InputColumn& input : targets) {
      const auto it = by_stem.find(normalize_name(get_field(input.column).name));
      if (it == by_stem.end() || it->second == input.column) continue;
      input.next_column = it->second;
      paired_columns.insert(it->second);
    }
    std::erase_if(columns_.inputs,
                  [&](const InputColumn& input) { return paired_columns.contains(input.column); });
  }

  // Matches by name, or if `is_pattern` also by 1-based index, glob pattern or array name.
  std::vector<int64_t> match_columns(const std::string& selector, bool is_pattern) const {
    const std::string text = to_lower_case(selector);
    std::vector<int64_t> matches;
    for (int64_t column = 0; column < std::ssize(usages_); ++column) {
      const std::string name = to_lower_case(columns_.names[column]);
      if (name == text || to_lower_case(get_field(column).name) == text) return {column};
      const bool is_element = name.starts_with(text + "_") && parse_code(&name[text.size() + 1]);
      if (is_pattern && (std::to_string(column + 1) == text || is_element ||
                         fnmatch(text.c_str(), name.c_str(), 0) == 0))
        matches.push_back(column);
    }
    return matches;
  }

  std::string format_names() const {
    constexpr size_t kMaxListed = 30;
    const std::span names(columns_.names);
    return fmt::format("{::?}{}", names.first(std::min(names.size(), kMaxListed)),
                       names.size() > kMaxListed ? " and more" : "");
  }

  // Whether `predicate` holds for most of the column's nonmissing cells.
  bool is_majority(int64_t column, const auto& predicate) const {
    int64_t margin = 0;
    for (const Row& row : rows_) {
      const std::string& cell = row[column];
      if (!is_missing_value(cell) || to_lower_case(cell) == "none")
        margin += predicate(cell) ? 1 : -1;
    }
    return margin > 0;
  }

  bool is_date_column(int64_t column) const {
    return is_majority(column, [](auto& cell) { return !is_quantity(cell) && parse_time(cell); });
  }

  // Cells such as 12B or 3M are labels, unless the column also has amounts such as 1.5M or $2B.
  bool is_label_column(int64_t column) const {
    bool has_suffixed_integer = false;
    bool has_suffixed_amount = false;
    for (const Row& row : rows_) {
      const std::string& cell = row[column];
      if (!is_quantity(cell)) continue;
      if (has_unknown_unit(cell)) return true;
      if (cell.find_last_of("mMbB") != cell.size() - 1) continue;
      const bool is_integer = cell.find_first_not_of("0123456789") == cell.size() - 1;
      (is_integer ? has_suffixed_integer : has_suffixed_amount) = true;
    }
    return (has_suffixed_integer && !has_suffixed_amount) ||
           is_majority(column, std::not_fn(is_quantity));
  }

  std::span<const Row> rows_;  // the sample's records below the header
  const LogColumns::Request& request_;
  LogColumns& columns_;
  std::vector<Usage> usages_;
  std::string missing_field_;  // the first field without a column of its name
};

}  // namespace

std::vector<std::string> make_column_names(const Spec& spec) {
  std::vector<std::string> names;
  for (const Field& field : expand_fields(spec)) {
    names.push_back(is_role_name(field.name) || field.name.starts_with("action_mask")
                        ? "obs." + field.name
                        : field.name);
    if (field.categories > 0 && field.labels.empty())
      names.back() += fmt::format(" ({} to {})", field.first, field.first + field.categories - 1);
  }
  return names;
}

int64_t LogColumns::score_sample(const TableSample& sample, const Request& request) {
  int64_t score = 1'000'000 * find_best_header(sample, request).second;
  // Splitting at the wrong separator leaves the true separator inside the cells.
  const auto has_separator = [](const std::string& cell) {
    return cell.find_first_of(";\t|") != std::string::npos;
  };
  for (const Row& row : sample) {
    if (count_columns(row) > 1 && std::ranges::any_of(row, is_quantity))
      score += std::ranges::any_of(row, has_separator) ? 1 : 100;
  }
  return score;
}

std::pair<int64_t, Row> LogColumns::find_header(const TableSample& sample, const Request& request) {
  auto [header, match_count] = find_best_header(sample, request);
  const auto is_data = [](const Row& row) {
    return 2 * std::ranges::count_if(row, is_quantity) >= std::max<int64_t>(count_columns(row), 1);
  };
  if (match_count == 0) header = std::ranges::find_if(sample, is_data) - sample.begin() - 1;
  const int64_t record = std::max<int64_t>(header, 0);
  const Row& cells = sample[record];
  if (count_columns(cells) == std::ssize(cells))
    throw TableError{record, fmt::format("a log may have at most {} columns", cells.size() - 1)};
  Row names;
  for (int64_t column = 0; column < count_columns(cells); ++column)
    names.push_back(header >= 0 ? cells[column] : fmt::format("column {}", column + 1));
  return {header, names};
}

LogColumns::LogColumns(const TableSample& sample, const Request& request) {
  std::tie(header_record, names) = find_header(sample, request);
  first_record = header_record + 1;
  header_record = std::max<int64_t>(header_record, 0);
  RoleAssigner assigner(sample, request, *this);
  assigner.assign_explicit_roles();
  const bool has_schema = request.schema != nullptr;
  const auto fields = has_schema ? expand_fields(request.schema->spec) : std::vector<Field>();
  const bool is_matched = has_schema && assigner.assign_inputs_by_name(fields);
  assigner.assign_masks();
  assigner.assign_by_synonym();
  if (!is_matched)
    has_schema ? assigner.assign_inputs_in_order(fields) : assigner.assign_remaining();
  if (is_matched && request.has_decisions) assigner.pair_next_columns();
  assigner.find_ignored();
  if (!request.has_decisions) {
    for (InputColumn& input : inputs) input.next_column.reset();
    for (InputColumn& input : masks) input.next_column.reset();
  }
  const std::vector<int64_t> used_columns = get_used_columns();
  for (int64_t column = 0; column < std::ssize(names); ++column) {
    if (!std::ranges::binary_search(used_columns, column)) unused.push_back(column);
  }
}

const InputColumn* LogColumns::find_without_next() const {
  for (const auto* group : {&inputs, &masks}) {
    for (const InputColumn& input : *group) {
      if (!input.next_column) return &input;
    }
  }
  return nullptr;
}

std::vector<int64_t> LogColumns::get_used_columns() const {
  std::set<int64_t> used_columns;
  for (const auto& column : by_role) {
    if (column) used_columns.insert(*column);
  }
  for (const auto* group : {&inputs, &masks}) {
    for (const InputColumn& input : *group)
      used_columns.insert({input.column, input.next_column.value_or(input.column)});
  }
  return {used_columns.begin(), used_columns.end()};
}

std::vector<std::pair<std::string, std::string>> LogColumns::get_roles() const {
  std::vector<std::pair<std::string, std::string>> roles;
  for (size_t role = 0; role < by_role.size(); ++role) {
    if (const auto column = by_role[role]) roles.emplace_back(kRoleNames[role], names[*column]);
  }
  if (is_end_terminal) roles.emplace_back("terminated", is_row_terminal ? "always" : "end");
  for (const InputColumn& input : inputs) {
    if (input.next_column) roles.emplace_back("next_observation", names[*input.next_column]);
  }
  for (const InputColumn& input : masks) roles.emplace_back("mask", names[input.column]);
  for (const int64_t column : ignored) roles.emplace_back("ignore", names[column]);
  return roles;
}

}  // namespace dqn
