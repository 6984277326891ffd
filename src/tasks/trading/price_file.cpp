#include "tasks/trading/price_file.h"

#include <absl/strings/ascii.h>
#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "core/error.h"
#include "tasks/trading/price_columns.h"

namespace dqn {
namespace {

using Cells = Table::Cells;
// One column per numeric role, followed by one per feature.
using ColumnValues = std::vector<std::vector<double>>;

class PriceReader {
 public:
  explicit PriceReader(const TradingConfig& config)
      : config_(config),
        table_(config.prices, {config.price_encoding, "--price-encoding"}, config.price_decimal,
               {.flag_prefix = "--price",
                .name = "a table of prices",
                .mismatch_reason = "no row has a date and a number",
                .max_columns = 255,
                .score_sample = score_price_sample,
                .diagnose_sample = find_unknown_time}) {}

  PriceFile read(int64_t min_bar_count) try {
    const PriceColumns columns(table_.sample(), config_.price_columns, config_.features);
    number_columns_.resize(kNumericRoleCount + columns.features.size());
    names_.assign(kRoleNames.begin(), kRoleNames.begin() + kNumericRoleCount);
    for (const int64_t column : columns.features) names_.push_back(columns.names[column]);
    table_.read_records(columns.first_record, columns.column_count,
                        [&](int64_t record, Cells cells) { add_row(columns, record, cells); });
    ColumnValues values = table_.resolve_numbers(number_columns_);
    for (size_t i = 0; i < values.size(); ++i) {
      if (!std::ranges::all_of(values[i], [](double value) { return std::isnan(value); })) continue;
      if (i >= kNumericRoleCount && !records_.empty())
        throw TableError{records_[0], "the feature " + names_[i] + " is empty in every row"};
      values[i].clear();
    }
    const auto times = time_column_.resolve_values(config_.price_dates, "--price-dates");
    PriceFile file{.bars = build_sorted_bars(times, values),
                   .unused_columns = columns.unused_names};
    if (file.bars.size() < min_bar_count) {
      throw TableError{
          records_.empty() ? columns.first_record : records_.back(),
          fmt::format("the prices end here after {} rows, which is too few: at least {} are needed",
                      file.bars.size(), min_bar_count)};
    }
    file.skip_messages = table_.format_skipped();
    if (leading_row_count_ > 0) {
      file.skip_messages.push_back(
          fmt::format("{}: the first {} rows are skipped, since {} begins after them",
                      config_.prices, leading_row_count_, latest_feature_));
    }
    return file;
  } catch (const TableError& error) {
    throw InputError(table_.format_error(error));
  }

 private:
  void add_row(const PriceColumns& columns, int64_t record, Cells cells) {
    const auto get_cell = [&](size_t role) {
      const std::optional<int64_t>& column = columns.by_role[role];
      return column ? cells[*column] : std::string_view();
    };
    std::string_view time = get_cell(kTime);
    if (!get_cell(kTimeOfDay).empty())
      time = time_buffer_.assign(time).append(" ").append(get_cell(kTimeOfDay));
    const std::optional<ParsedTime> timestamp = parse_time(time);
    const Number close = parse_number(get_cell(kClose));
    if (!timestamp) {
      // Text marks a note or a total. A leading digit beside a valid close is a malformed time.
      if (close.is_valid() && !time.empty() && absl::ascii_isdigit(time[0]))
        throw TableError{record, quote_cell(time) + " is not a date or time that can be read"};
      table_.skip_record(record, quote_cell(time) + " is not a time");
      return;
    }
    if (!is_selected_ticker(get_cell(kTicker), record) || !table_.check_cell_count(record, cells))
      return;
    if (!close.is_valid() && is_missing_value(get_cell(kClose))) {
      table_.skip_record(record, "it has no close");
      return;
    }
    for (size_t role = 0; role < number_columns_.size(); ++role) {
      const bool is_feature = role >= kNumericRoleCount;
      if (!is_feature && !columns.by_role[role]) continue;
      const std::string_view text =
          is_feature ? cells[columns.features[role - kNumericRoleCount]] : get_cell(role);
      const Number number = is_feature       ? parse_quantity(text)
                            : role == kClose ? close
                                             : parse_number(text);
      if (!number.is_valid() && !is_missing_value(text)) {
        throw TableError{record, fmt::format("the {} is {}, which is not a number", names_[role],
                                             quote_cell(text))};
      }
      if (role < kVolume && number.get_value() <= 0) {
        throw TableError{record, fmt::format("the {} is {}, and a price must be above zero",
                                             kRoleNames[role], quote_cell(text))};
      }
      number_columns_[role].add_cell(number, record, text);
    }
    time_column_.add_cell(*timestamp, record, time);
    records_.push_back(record);
  }

  bool is_selected_ticker(std::string_view ticker, int64_t record) {
    if (!config_.price_ticker.empty()) return ticker == config_.price_ticker;
    if (ticker.empty()) return true;
    first_ticker_.set_once(record, ticker);
    if (ticker == first_ticker_.text) return true;
    throw TableError{record,
                     fmt::format("the file has mixed tickers: {} here and {} on {{}}; choose "
                                 "one with --price-ticker",
                                 quote_cell(ticker), quote_cell(first_ticker_.text)),
                     first_ticker_.record};
  }

  Bars build_sorted_bars(const std::vector<int64_t>& times, const ColumnValues& values) {
    std::vector<int64_t> order(times.size());
    std::iota(order.begin(), order.end(), 0);
    if (!std::ranges::is_sorted(times))
      std::ranges::stable_sort(order, {}, [&](int64_t row) { return times[row]; });

    Bars bars;
    const std::array price_columns{&bars.open, &bars.high, &bars.low, &bars.close};
    bars.time.reserve(times.size());
    for (const PriceRole role : {kOpen, kHigh, kLow, kClose})
      price_columns[role]->reserve(values[role].size());
    bars.volume.reserve(values[kVolume].size());
    for (const std::string& name : std::span(names_).subspan(kNumericRoleCount))
      bars.features.push_back({name});
    int64_t previous_row = -1;
    for (const int64_t row : order) {
      // The volume may be missing. Rows before the first with every feature are only counted.
      const auto is_missing = [&](const std::vector<double>& column) {
        return &column != &values[kVolume] && !column.empty() && std::isnan(column[row]);
      };
      if (const auto missing = std::ranges::find_if(values, is_missing); missing != values.end()) {
        const int64_t role = missing - values.begin();
        if (role < kVolume || previous_row >= 0) {
          table_.skip_record(records_[row], "it has no " + names_[role]);
        } else {
          ++leading_row_count_;
          latest_feature_ = names_[role];
        }
        continue;
      }
      if (previous_row >= 0 && times[row] == times[previous_row]) {
        check_duplicate_row(values, previous_row, row, bars);
        continue;
      }
      previous_row = row;
      bars.time.push_back(times[row]);
      bars.is_daily &= times[row] % kMicrosecondsPerDay == 0;
      const double close = values[kClose][row];
      const double adjusted = values[kAdjustedClose].empty() ? close : values[kAdjustedClose][row];
      for (const PriceRole role : {kOpen, kHigh, kLow}) {
        if (values[role].empty()) continue;
        const double price = values[role][row];
        price_columns[role]->push_back(adjusted == close ? price : price * adjusted / close);
      }
      bars.close.push_back(adjusted);
      if (!values[kVolume].empty()) bars.volume.push_back(values[kVolume][row]);
      for (size_t i = 0; i < bars.features.size(); ++i)
        bars.features[i].values.push_back(values[kNumericRoleCount + i][row]);
    }
    return bars;
  }

  void check_duplicate_row(const ColumnValues& values, int64_t first_row, int64_t second_row,
                           const Bars& bars) {
    const std::string time = bars.format_time(bars.size() - 1);
    for (size_t role = 0; role < values.size(); ++role) {
      const std::vector<double>& column = values[role];
      if (column.empty() || !std::islessgreater(column[first_row], column[second_row])) continue;
      throw TableError{
          records_[second_row],
          fmt::format("the time {} is a duplicate, with {} as its {} here and {} on {{}}", time,
                      column[second_row], names_[role], column[first_row]),
          records_[first_row]};
    }
    table_.skip_record(records_[second_row], "it repeats the row for " + time);
  }

  const TradingConfig& config_;
  Table table_;
  std::vector<NumberColumn> number_columns_;  // indexed like ColumnValues, as is `names_`
  std::vector<std::string> names_;
  TimeColumn time_column_;
  std::vector<int64_t> records_;  // the file record of each row
  FirstOccurrence first_ticker_;
  int64_t leading_row_count_ = 0;  // rows skipped until every feature has a value
  std::string latest_feature_;
  std::string time_buffer_;
};

}  // namespace

PriceFile read_prices(const TradingConfig& config, int64_t min_bar_count) {
  return PriceReader(config).read(min_bar_count);
}

}  // namespace dqn
