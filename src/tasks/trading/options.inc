// This task's rows of the option table; see config/option_rows.inc.

DQN_SECTION("Prices")
DQN_OPTION(String, prices, "", accept_data_file(),
           "The price file of env trading; without one, the market is synthetic")
DQN_OPTION(String, price_columns, "", mark_data_format(accept_any()),
           "Columns by name or number, such as time=Datum,close=5; the roles are time, clock, "
           "open, high, low, close, adjusted, volume and ticker")
DQN_OPTION(String, price_dates, "auto",
           mark_data_format(accept_choices("auto day-first month-first year-first")),
           "The order of dates such as 01/02/24")
DQN_OPTION(String, price_decimal, "auto", mark_data_format(accept_choices("auto point comma")),
           "The decimal mark")
DQN_OPTION(String, price_encoding, "utf-8",
           mark_data_format(accept_choices("utf-8 utf-16 windows-1252 latin-1")),
           "The file's encoding")
DQN_OPTION(String, price_ticker, "", mark_data_format(accept_any()),
           "The rows to take from a file of several tickers")
DQN_OPTION(String, features, "", allow_in_eval(accept_any()),
           "Columns of the price file that the agent also sees, such as RSI,MACD")
DQN_REQUIRES("price_columns price_dates price_decimal price_encoding price_ticker",
             !options.prices.empty(), "prices")

DQN_SECTION("Trading")
DQN_OPTION(Real, fee, 0.001, allow_in_eval(accept_range(0, 0.5)),
           "Commission, as a fraction of each trade's value")
DQN_OPTION(Real, slippage, 0.0005, allow_in_eval(accept_range(0, 0.5)),
           "Fraction by which each fill is worse than the quoted price")
DQN_OPTION(Boolean, shorting, false, accept_any(), "Sell may open a short position")
DQN_OPTION(Integer, window, 16, accept_range(1, 4096), "Past returns that the agent sees")
DQN_OPTION(Integer, trading_episode, 128, accept_range(1, 1e9), "Bars of an episode in training")
DQN_OPTION(String, validation_from, "", accept_any(),
           "The date on which the validation period begins, in place of validation_share")
DQN_OPTION(String, test_from, "", accept_any(), "The same for the test period")
DQN_OPTION(Optional<Real>, periods_per_year, {}, mark_data_format(accept_above(0, 1e12)),
           "For the Sharpe ratio; by default, as many bars as the prices have in a year")
DQN_OPTION(String, market, "planted", accept_choices("planted random-walk"), "The synthetic market")
DQN_OPTION(Integer, market_bars, 12'000, accept_range(1, 1e6), "Its length")
DQN_REQUIRES(
    "fee slippage shorting window trading_episode validation_from test_from periods_per_year "
    "market market_bars",
    options.env == "trading", "env trading")
DQN_REQUIRES("market market_bars", options.prices.empty(), "no prices")
DQN_REQUIRES("validation_share", options.validation_from.empty(), "no validation_from")
DQN_REQUIRES("test_share", options.test_from.empty(), "no test_from")
