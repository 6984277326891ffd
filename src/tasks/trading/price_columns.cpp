#include "tasks/trading/price_columns.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <functional>
#include <regex>

#include "core/error.h"
#include "core/text.h"
#include "table/numbers.h"
#include "table/times.h"

namespace dqn {
namespace {

using Row = std::vector<std::string>;

// A role's keywords match any word of a column name; its weak names must match the whole name.
struct RoleKeywords {
  std::string_view keywords;
  std::string_view weak_names;
};
constexpr std::array<RoleKeywords, kRoleNames.size()> kRoleKeywords{{
    {"open opening eröffnung eröffnungskurs ouverture apertura abertura", "o first erster"},
    {"high hoch höchstkurs haut máximo massimo máxima", "h max"},
    {"low tief tiefstkurs bas mínimo minimo mínima", "l min"},
    {"close closing schluss schlusskurs clôture cierre chiusura fechamento",
     "c last lastprice settle zuletzt dernier último ultimo price value kurs preis prix precio"},
    {"adjclose adjustedclose", "adj adjusted"},
    {"volume vol volumen", "v qty quantity umsatz tickvol"},
    {"date datetime timestamp time datum fecha data zeit dtyyyymmdd", "t day period unix epoch ts"},
    {"", "time zeit uhrzeit heure hora"},
    {"ticker symbol", "name sym code stock pair instrument asset coin isin"},
}};
// A column name with one of these words does not match by keyword.
constexpr std::string_view kExcludedWords =
    "prev previous change chg pct percent interest taker quote week 52w 52";

bool contains_word(std::string_view word_list, std::string_view word) {
  return !word.empty() &&
         fmt::format(" {} ", word_list).find(fmt::format(" {} ", word)) != std::string::npos;
}

// Splits at separators and camelCase boundaries, lowercases, and drops a bracketed unit.
std::vector<std::string> split_column_name(std::string_view column_name) {
  std::vector<std::string> words(1);
  unsigned char previous = ' ';
  for (const unsigned char character : column_name.substr(0, column_name.find_first_of("([", 1))) {
    const bool is_word_character = std::isalnum(character) != 0 || character >= 0x80;
    if (!is_word_character || (std::isupper(character) != 0 && std::islower(previous) != 0))
      words.emplace_back();
    if (is_word_character) words.back() += static_cast<char>(std::tolower(character));
    previous = character;
  }
  std::erase(words, "");
  return words;
}

// Returns 0 if `column_name` does not suggest `role`.
int score_column_name(std::string_view column_name, PriceRole role) {
  const std::vector<std::string> words = split_column_name(column_name);
  const auto has_any_word = [&](std::string_view word_list) {
    return std::ranges::any_of(
        words, [&](const std::string& word) { return contains_word(word_list, word); });
  };
  const std::string joined_name = fmt::to_string(fmt::join(words, ""));
  if (contains_word(kRoleKeywords[role].keywords, joined_name)) return 100;
  const bool is_adjusted = has_any_word("adj adjusted");
  const bool is_excluded = has_any_word(kExcludedWords) ||
                           column_name.find('%') != std::string::npos ||
                           (role < kTime && has_any_word(kRoleKeywords[kTime].keywords));
  const bool has_keyword =
      role == kAdjustedClose
          ? is_adjusted && (has_any_word(kRoleKeywords[kClose].keywords) || has_any_word("price"))
          : has_any_word(kRoleKeywords[role].keywords);
  if (!is_excluded && has_keyword) return is_adjusted && role != kAdjustedClose ? 60 : 80;
  // Earlier weak names score higher.
  const std::vector<std::string> weak_names = split(kRoleKeywords[role].weak_names, ' ');
  const auto match = std::ranges::find(weak_names, joined_name);
  return match == weak_names.end() ? 0 : 50 - static_cast<int>(match - weak_names.begin());
}

bool is_number(const std::string& cell) {
  return parse_number(cell).is_valid();
}

bool is_time(const std::string& cell) {
  return parse_time(cell).has_value();
}

// The number of price, volume and time roles that some cell of `row` names.
int64_t count_named_roles(const Row& row) {
  constexpr std::array kRoles{kOpen, kHigh, kLow, kClose, kAdjustedClose, kVolume, kTime};
  return std::ranges::count_if(kRoles, [&](PriceRole role) {
    return std::ranges::any_of(row, [&](auto& cell) { return score_column_name(cell, role) > 0; });
  });
}

// A data row has a time and at least one other number.
bool is_data_row(const Row& row) {
  return std::ranges::any_of(row, [&](const std::string& cell) {
    return parse_time(cell) && std::ranges::count_if(row, is_number) > (is_number(cell) ? 1 : 0);
  });
}

int64_t get_filled_width(const Row& row) {
  return row.rend() -
         std::ranges::find_if(row.rbegin(), row.rend(), std::not_fn(&std::string::empty));
}

class PriceColumnDetector {
 public:
  PriceColumnDetector(const TableSample& sample, PriceColumns& columns)
      : sample_(sample), columns_(columns), by_role_(columns.by_role) {
    const auto find_data_row = [&](int64_t start) {
      return std::find_if(sample.begin() + start, sample.end(), is_data_row) - sample.begin();
    };
    const int64_t first_data_row = find_data_row(0);
    // A title can resemble a data row, so the header search continues 10 records past the first.
    int64_t best_score = 0;
    for (int64_t record = 0; record < std::min(first_data_row + 10, std::ssize(sample)); ++record) {
      const Row& row = sample[record];
      const int64_t score = count_named_roles(row);
      const int64_t margin = record > first_data_row ? 1 : 0;
      if (get_filled_width(row) <= 1 || is_data_row(row)) continue;
      if (score <= margin || score < best_score + margin) continue;
      best_score = score;
      header_record_ = record;
    }
    first_data_record_ = find_data_row(header_record_ + 1);
    if (first_data_record_ == std::ssize(sample))
      throw TableError{header_record_, "no row of prices follows this header"};
    // Unrecognized names still form a header, which price_columns can refer to.
    if (header_record_ < 0 && first_data_row > 0 &&
        get_filled_width(sample[first_data_row - 1]) == get_filled_width(sample[first_data_row]))
      header_record_ = first_data_row - 1;
    std::copy_if(sample.begin() + first_data_record_, sample.end(), std::back_inserter(data_rows_),
                 is_data_row);
    const Row& first_row = data_rows_.front();
    const int64_t width = get_filled_width(header_record_ < 0 ? first_row : sample[header_record_]);
    // The time column may be an unnamed last column.
    const auto time = width < std::ssize(first_row) ? parse_time(first_row[width]) : std::nullopt;
    columns.column_count = time && !time->is_numeric ? width + 1 : width;
    // A record with a time before the first complete row is incomplete data, and is reported.
    int64_t record = header_record_ < 0 ? first_data_record_ : header_record_ + 1;
    while (record < first_data_record_ && std::ranges::none_of(sample[record], is_time)) ++record;
    columns.first_record = record;
  }

  void apply_column_spec(const std::string& column_spec) {
    for (const std::string& assignment : split(column_spec, ',')) {
      const std::vector<std::string> parts = split(assignment, '=');
      const auto* role =
          std::ranges::find(kRoleNames, parts.empty() ? "" : to_lower_case(parts[0]));
      if (parts.size() != 2 || role == kRoleNames.end()) {
        throw InputError(fmt::format(
            "price_columns must be like time=Datum,close=5, with the roles {}; not {:?}",
            fmt::join(kRoleNames, ", "), assignment));
      }
      by_role_[role - kRoleNames.begin()] = find_column("price_columns", parts[1]);
      is_close_specified_ |= role - kRoleNames.begin() == kClose;
    }
  }

  void apply_feature_spec(const std::string& feature_spec) {
    for (int64_t column = 0; column < columns_.column_count; ++column)
      columns_.names.push_back(get_column_name(column));
    for (const std::string& feature : split(feature_spec, ',')) {
      const int64_t column = find_column("features", feature);
      if (get_column_name(column).empty()) columns_.names[column] = "column " + feature;
      if (std::ranges::count(columns_.features, column) == 0) columns_.features.push_back(column);
    }
    for (int64_t column = 0; const std::string& name : columns_.names) {
      if (!name.empty() && is_free(column) && std::ranges::count(columns_.features, column) == 0)
        columns_.unused_names.push_back(name);
      ++column;
    }
  }

  void find_time_columns() {
    // Unless its name matches, a column of bare numbers is the last resort for the time.
    assign_best_column(kTime, [&](int64_t column) {
      if (!is_true_for_majority(column, is_time)) return 0;
      if (score_column(column, kTime) > 0) return 4;
      const std::string& cell = data_rows_.front()[column];
      const bool is_bare_number = parse_time(cell).value_or(ParsedTime()).is_numeric;
      for (const PriceRole role : {kOpen, kHigh, kLow, kClose, kVolume}) {
        if (score_column(column, role) > 0) return is_bare_number ? 0 : 2;
      }
      const bool is_epoch = parse_number(cell).get_value() > 1e7;
      return !is_bare_number ? 3 : is_epoch ? 2 : 1;
    });
    const int64_t time_column = by_role_[kTime].value_or(-1);
    if (time_column < 0)
      throw make_error("no column holds dates or times; name it with --price-columns time=NAME");
    const auto is_date = [](const std::string& cell) { return is_time(cell + " 1:00"); };
    const bool has_only_dates = is_true_for_majority(time_column, is_date);
    assign_best_column(kTimeOfDay, [&](int64_t column) {
      const bool has_time_name = score_column(column, kTimeOfDay) > 0;
      const auto is_clock_time = [&](const std::string& cell) {
        const bool follows_date = column == time_column + 1 && cell.find(':') != std::string::npos;
        return is_time_of_day(cell) && (has_time_name || follows_date);
      };
      return has_only_dates && is_true_for_majority(column, is_clock_time);
    });
  }

  void find_price_columns() {
    const auto is_text = [](const std::string& cell) {
      return !cell.empty() && !is_number(cell) && !is_missing_value(cell) && !is_time(cell);
    };
    assign_best_column(kTicker, [&](int64_t column) {
      if (header_record_ >= 0) return score_column(column, kTicker);
      const bool is_leading = column < by_role_[kTime].value_or(0) + 2;
      return is_leading && is_true_for_majority(column, is_text) ? 1 : 0;
    });
    for (const PriceRole role : {kAdjustedClose, kClose, kOpen, kHigh, kLow}) {
      const auto score = [&](int64_t column) { return score_column(column, role); };
      if (!assign_best_column(role, score)) continue;
      const int64_t column = by_role_[role].value_or(0);
      for (int64_t other = 0; other < columns_.column_count; ++other) {
        if (!is_free(other) || score(other) != score(column)) continue;
        // If the user specified the close, an ambiguous role is left unassigned.
        if (!is_close_specified_) {
          throw make_error(fmt::format(
              "columns {} and {} could both be the {}, as with mixed tickers; choose, as in "
              "--price-columns close={}",
              describe_column(column), describe_column(other), kRoleNames[role], column + 1));
        }
        by_role_[role].reset();
      }
    }
    assign_best_column(kVolume, [&](int64_t column) {
      const bool is_all_zero = is_true_for_majority(
          column, [](const auto& cell) { return !(parse_number(cell).get_value() > 0); });
      const int score = score_column(column, kVolume);
      return score > 0 && !is_all_zero ? 100 + score : score;
    });
    if (!by_role_[kClose]) std::swap(by_role_[kClose], by_role_[kAdjustedClose]);
    if (!by_role_[kClose]) assign_by_position();
  }

 private:
  std::string get_column_name(int64_t column) const {
    return header_record_ < 0 ? "" : sample_[header_record_][column];
  }

  int score_column(int64_t column, PriceRole role) const {
    return score_column_name(get_column_name(column), role);
  }

  // Returns the first column whose name or 1-based number is `text`.
  int64_t find_column(std::string_view option, const std::string& text) const {
    for (int64_t column = 0; column < columns_.column_count; ++column) {
      if (to_lower_case(get_column_name(column)) == to_lower_case(text) ||
          std::to_string(column + 1) == text)
        return column;
    }
    throw make_error(fmt::format("{} names {:?}, which is none of the {} columns", option, text,
                                 columns_.column_count));
  }

  bool is_free(int64_t column) const { return std::ranges::count(by_role_, column) == 0; }

  template <class Predicate>
  bool is_true_for_majority(int64_t column, const Predicate& predicate) const {
    const auto matches = [&](const Row& row) { return predicate(row[column]); };
    return 2 * std::ranges::count_if(data_rows_, matches) > std::ssize(data_rows_);
  }

  // Assigns an unassigned `role` to the first free column with the highest positive score.
  template <class ScoreFunction>
  bool assign_best_column(PriceRole role, const ScoreFunction& score) {
    if (by_role_[role]) return false;
    int best_score = 0;
    std::optional<int64_t> best_column;
    for (int64_t column = 0; column < columns_.column_count; ++column) {
      const int column_score = is_free(column) ? static_cast<int>(score(column)) : 0;
      if (column_score > best_score) best_column = column;
      best_score = std::max(best_score, column_score);
    }
    by_role_[role] = best_column;
    return best_column.has_value();
  }

  // A single numeric column is the close. Without a header, four or more are taken as OHLCV.
  void assign_by_position() {
    std::vector<int64_t> numeric_columns;
    for (int64_t column = 0; column < columns_.column_count; ++column) {
      const bool is_index = column < by_role_[kTime].value_or(0) && get_column_name(column).empty();
      if (is_free(column) && !is_index && is_true_for_majority(column, is_number))
        numeric_columns.push_back(column);
    }
    if (numeric_columns.size() == 1 && !by_role_[kOpen]) {
      by_role_[kClose] = numeric_columns[0];
      return;
    }
    const auto is_valid_ohlc = [&](const Row& row) {
      std::array<double, 4> prices{};
      for (size_t i = 0; i < prices.size(); ++i)
        prices[i] = parse_number(row[numeric_columns[i]]).get_value();
      const auto [open, high, low, close] = prices;
      return !(high < std::max(open, close) || low > std::min(open, close));
    };
    // With six columns, the fifth could be the adjusted close or the volume.
    if (header_record_ >= 0 || numeric_columns.size() < 4 || numeric_columns.size() == 6 ||
        10 * std::ranges::count_if(data_rows_, is_valid_ohlc) < 9 * std::ssize(data_rows_)) {
      throw make_error(fmt::format(
          "it is not clear which column is the close; name them, as in --price-columns {}",
          header_record_ < 0 ? "open=2,close=5" : "close=NAME"));
    }
    const std::array order{kOpen, kHigh, kLow, kClose, kVolume};
    for (size_t i = 0; i < std::min(order.size(), numeric_columns.size()); ++i) {
      if (!by_role_[order[i]]) by_role_[order[i]] = numeric_columns[i];
    }
  }

  TableError make_error(std::string message) const {
    return {header_record_ < 0 ? first_data_record_ : header_record_, std::move(message)};
  }

  // The 1-based number of `column` and its cells above the data.
  std::string describe_column(int64_t column) const {
    std::string text;
    for (const Row& row : std::span(sample_).first(columns_.first_record)) {
      if (!row[column].empty()) text += (text.empty() ? "" : " ") + row[column];
    }
    return fmt::format("{} ({:?})", column + 1, text);
  }

  const TableSample& sample_;
  PriceColumns& columns_;
  decltype(PriceColumns::by_role)& by_role_;
  int64_t header_record_ = -1;
  int64_t first_data_record_ = 0;
  TableSample data_rows_;
  bool is_close_specified_ = false;
};

}  // namespace

int64_t score_price_sample(const TableSample& sample) {
  int64_t total_score = 0;
  // A wrong delimiter can yield more numbers, but leaves the true delimiter inside cells.
  for (const Row& row : sample) {
    if (!is_data_row(row)) continue;
    const bool has_other_delimiter = std::ranges::any_of(row, [](const std::string& cell) {
      return cell.find_first_of(";\t|") != std::string::npos;
    });
    total_score += has_other_delimiter ? 1 : 100 + std::ranges::count_if(row, is_number);
  }
  return total_score;
}

std::optional<TableError> find_unknown_time(const TableSample& sample) {
  static const std::regex time_pattern(R"(\d[-/:. ]\w+[-/:. ]\d|\d{4}[-/ ]?[A-Za-z]+\d)");
  for (int64_t record = 0; record < std::ssize(sample); ++record) {
    if (std::ranges::none_of(sample[record], is_number)) continue;
    for (const std::string& cell : sample[record]) {
      if (is_number(cell) || cell.size() > 60 || !std::regex_search(cell, time_pattern)) continue;
      return TableError{record, quote_cell(cell) +
                                    " is in no time format that can be read; write times as in ISO "
                                    "8601, such as 2024-03-01 09:00"};
    }
  }
  return std::nullopt;
}

PriceColumns::PriceColumns(const TableSample& sample, const std::string& column_spec,
                           const std::string& feature_spec) {
  PriceColumnDetector detector(sample, *this);
  if (column_count == std::ssize(sample.front())) {
    throw TableError{first_record,
                     fmt::format("a price file may have at most {} columns", column_count - 1)};
  }
  detector.apply_column_spec(column_spec);
  detector.find_time_columns();
  detector.find_price_columns();
  detector.apply_feature_spec(feature_spec);
}

}  // namespace dqn
