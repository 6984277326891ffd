import csv
import datetime
import os
import random
import subprocess
import zoneinfo

import pytest
from support.prices import COLUMN_NAMES, format_csv, make_synthetic_bars, parse_bars

UTC = datetime.UTC
ROWS = make_synthetic_bars(30)
PLAIN_CSV = format_csv(ROWS)
EXCEL_EPOCH = datetime.datetime(1899, 12, 30)


def read_prices(dqn, text, *options, name="prices.csv", encoding="utf-8"):
    (dqn.directory / name).write_text(text, encoding, newline="")
    completed = dqn("prices", name, *options)
    return parse_bars(completed.stdout), completed.stderr


def swap_separators(text):
    return text.translate(str.maketrans(",.", ".,"))


def format_with_varying_offset(time):
    zone = datetime.timezone(datetime.timedelta(hours=-5 if time.day % 2 else 5.5))
    return time.replace(tzinfo=UTC).astimezone(zone).isoformat()


def to_unix_time(time, ticks_per_second):
    return round(time.replace(tzinfo=UTC).timestamp()) * ticks_per_second


DATE_FORMATS = [
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y%m%d", "%m/%d/%Y", "%-m/%-d/%y", "%d/%m/%Y"),
    *("%d.%m.%Y", "%d-%b-%y", "%b %d, %Y", "%A, %B %-d, %Y", "%-d %B %Y", "%d%b%Y"),
]
TIME_FORMATS = [" %H:%M", " %H:%M:%S", " %-I:%M %p", " %H:%M:%S.000", " %H:%M:%S UTC", "\t%H:%M"]
TIMESTAMP_FORMATTERS = [
    *(
        lambda time, ticks_per_second=ticks_per_second: to_unix_time(time, ticks_per_second)
        for ticks_per_second in (1, 10**3, 10**6, 10**9, 1.0)
    ),
    lambda time: time.isoformat() + "Z",
    lambda time: time.strftime("%Y%m%d%H%M%S"),
    lambda time: (time - EXCEL_EPOCH) / datetime.timedelta(days=1),
]
PRICE_FORMATTERS = [
    str,
    "{:.8f}".format,
    "{:,.2f}".format,
    "${:,.2f}".format,
    "{:.2f} USD".format,
    "{:.6E}".format,
    lambda price: swap_separators(f"{price:.2f}"),
    lambda price: swap_separators(f"{price:,.2f} €"),
    lambda price: swap_separators(f"{price:,.2f}").replace(".", "\N{NO-BREAK SPACE}"),
    lambda price: f"CHF {price:,.2f}".replace(",", "'"),
]
HEADERS = [
    COLUMN_NAMES,
    ["timestamp", "open", "high", "low", "close", "volume"],
    ["<DATE>", "<OPEN>", "<HIGH>", "<LOW>", "<CLOSE>", "<TICKVOL>"],
    [" Date ", "Open Price", "High Price", "Low Price", "Close/Last", "Vol."],
    ["date", "1. open", "2. high", "3. low", "4. close", "5. volume"],
    ["", "ACME.Open", "ACME.High", "ACME.Low", "ACME.Close", "ACME.Volume"],
    ["Datum", "Eröffnung", "Hoch", "Tief", "Schlusskurs", "Volumen"],
    ["Date", "Open (USD)", "High (USD)", "Low (USD)", "Price", "Volume"],
    None,
]


def generate_random_format(rng):
    """Returns the bars, and their CSV text in a random combination of formats."""
    is_daily = rng.random() < 0.5
    rows = (
        ROWS
        if is_daily
        else make_synthetic_bars(30, interval=datetime.timedelta(hours=19, minutes=30))
    )
    date_format, time_format = (
        rng.choice(DATE_FORMATS),
        "" if is_daily else rng.choice(TIME_FORMATS),
    )
    format_time = rng.choice(
        [lambda time: time.strftime(date_format + time_format)] * 8 + TIMESTAMP_FORMATTERS
    )
    if rng.random() < 0.15:
        format_time = (lambda time: f"{time}-05:00") if is_daily else format_with_varying_offset
    format_price, header = rng.choice(PRICE_FORMATTERS), rng.choice(HEADERS)
    has_decimal_comma = "," in format_price(1.5)
    format_volume = rng.choice([str, "{:,}".format, lambda count: f"{count / 1e6}M"])
    table = [
        [
            *str(format_time(time)).split("\t"),
            *map(format_price, prices),
            (swap_separators if has_decimal_comma else str)(format_volume(count)),
        ]
        for time, *prices, count in rows
    ]
    if header:
        header = [header[0], *["Time"] * (len(table[0]) - 6), *header[1:], "Change %", "Symbol"]
        order = rng.sample(range(len(header)), len(header))
        header = [header[i] for i in order]
        table = [[[*row, "-0.5%", "ACME"][i] for i in order] for row in table]
    table = table[:: rng.choice([1, -1])]
    for _ in range(rng.choice([0, 3])):
        table.insert(rng.randrange(len(table)), rng.choice([[], [""] * 6]))
    title = rng.choice(
        [[], [["ACME prices, as of 2024-02-01"], []], [["Rows", "30"], ["Made", "2024-02-01"]]]
    )
    lines = [*title, *[header] * bool(header), *table, *rng.choice([[], [["Source: made up"]]])]
    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    text = format_csv(
        lines,
        None,
        rng.choice(",;\t|"),
        quoting=quoting,
        lineterminator=rng.choice(["\n", "\r\n"]),
    )
    return rows, rng.choice(["", "\ufeff"]) + text


@pytest.mark.parametrize("seed", range(int(os.environ.get("DQN_PRICE_TRIALS", 40))))
def test_random_formats_parse_to_same_bars(dqn, seed):
    rows, text = generate_random_format(random.Random(seed))
    assert read_prices(dqn, text)[0] == rows, text[:600]


def test_output_round_trips_with_any_file_name(dqn):
    closes = format_csv([[row[0].date(), row[4]] for row in ROWS], ["observation_date", "INDEX500"])
    rows, _ = read_prices(dqn, closes, name="it's [1]*.csv.gz")
    assert rows == [[row[0], None, None, None, row[4], None] for row in ROWS]
    output = dqn("prices", "it's [1]*.csv.gz").stdout
    assert output.splitlines()[1] == f"2023-12-20,,,,{ROWS[0][4]},"
    assert read_prices(dqn, output) == (rows, "")


def test_prices_are_adjusted_for_splits(dqn):
    text = "Date,Open,Close,Adj Close\n2024-01-02,102,100,50\n2024-01-03,50,50,50\n"
    assert [[row[1], row[4]] for row in read_prices(dqn, text)[0]] == [[51, 50], [50, 50]]


def test_gaps_are_skipped_and_reported_with_line(dqn):
    text = (
        'Date,Close,Note\n\n2024-01-01,null,\n2024-01-02,10,"two\nlines"\n\n2024-01-03,,\n'
        "2024-01-04,30,\n2024-01-04,30,\nTotal,40,\n2024-01-05,3"
    )
    rows, stderr = read_prices(dqn, text)
    assert [(row[0].day, row[4]) for row in rows] == [(2, 10), (4, 30)]
    assert [line.split(":")[1].split()[-1] for line in stderr.splitlines()] == [
        "3",
        "7",
        "9",
        "10",
        "11",
    ]


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("Date,Close\n01/02/2024,5\n", "--price-dates day-first", ("2024-02-01", 5)),
        ("Date,Close\n01/02/2024,5\n", "--price-dates month-first", ("2024-01-02", 5)),
        ("Date,Close\n24/02/01,5\n", "--price-dates year-first", ("2024-02-01", 5)),
        ("Date;Close\n2024-01-02;1.234\n", "--price-decimal comma", ("2024-01-02", 1234)),
        ("Date,Close\n2024-01-02,110.125\n", "", ("2024-01-02", 110.125)),
        ("a,b,c\n2024-01-02,5,6\n", "--price-columns close=C", ("2024-01-02", 6)),
        ("2024-01-02,5,6\n", "--price-columns close=2", ("2024-01-02", 5)),
        (
            "Date,Ticker,Close\n2024-01-02,A,5\n2024-01-02,B,6\n",
            "--price-ticker B",
            ("2024-01-02", 6),
        ),
        ("Date,Close\n2024-07-01 16:00 EDT,5\n", "", ("2024-07-01T20:00", 5)),
        ("Date    Close\n2024-01-02    5\n", "", ("2024-01-02", 5)),
    ],
)
def test_options_resolve_ambiguous_formats(dqn, text, options, expected):
    ((time, *_, close, _),), _ = read_prices(dqn, text, *options.split())
    assert (time, close) == (datetime.datetime.fromisoformat(expected[0]), expected[1])


@pytest.mark.parametrize("encoding", ["utf-16", "latin-1"])
def test_non_utf8_encoding_requires_option(dqn, encoding):
    text = PLAIN_CSV.replace("Close", "Clôture")
    assert read_prices(dqn, text, "--price-encoding", encoding, encoding=encoding)[0] == ROWS
    dqn.assert_rejected("prices", "prices.csv", expected_text="--price-encoding")


@pytest.mark.parametrize(
    ("text", "expected_text"),
    [
        ("Date,Close\n01/01/2024,5\n01/02/2024,6\n", ["line 3", "day-first or month-first"]),
        ("Date,Close\n13/01/2024,5\n\n01/14/2024,6\n", ["line 4", "line 2", "another order"]),
        ("Date,Close\n24/01/30,5\n24/01/31,6\n", ["line 2", "year-first"]),
        ("Date,Close\n2024-02-28,5\n2024-02-30,6\n", ["line 3", "2024-02-30"]),
        ("Date,Symbol,Close\n2024-01-02,A,5\n2024-01-03,B,6\n", ["line 3", "mixed tickers", '"B"']),
        (
            "Price,Close,Close\nTicker,A,B\nDate,,\n2024-01-02,5,6\n",
            ["line 1", "tickers", "Close B"],
        ),
        (
            "Date,Close\n2024-01-02,5\n2024-01-03,6\n2024-01-02,7\n",
            ["line 4", "line 2", "duplicate"],
        ),
        ("Date,Close\n2024-01-02,5\n2024-01-03,0\n", ["line 3", "above zero"]),
        ("Date,Open,Close\n2024-01-02,(5.00),5\n", ["line 2", "open", "above zero"]),
        ("Date,Close\n2024-01-02,5\n2024-01-03,5x\n", ["line 3", "not a number"]),
        ("Date;Close\n2024-01-02;1.234\n", ["line 2", "--price-decimal"]),
        ("Date;Close\n2024-01-02;1.5\n2024-01-03;1,5\n", ["line 3", "line 2", "decimal mark"]),
        ("Date,Close\n2024-01-02,999.5\n2024-01-03,1,000.5\n", ["line 3", "more than the 2 cells"]),
        ("2024-01-02,5,6\n", ["line 1", "--price-columns"]),
        ("1700000000,4,7,5,6,100\n", ["line 1", "--price-columns"]),
        ("<!DOCTYPE html>\n<title>429 Too Many Requests</title>\n", ["line 1", "web page"]),
        ('{"error": {"code": 401, "message": "Unauthorized"}}', ["line 1", "JSON"]),
        ("Date,Close\n", ["line 1", "no row"]),
        ("", ["empty"]),
    ],
)
def test_invalid_file_is_rejected_with_cause_and_line(dqn, text, expected_text):
    (dqn.directory / "prices.csv").write_text(text)
    dqn.assert_rejected("prices", "prices.csv", expected_text=expected_text)


def test_short_or_missing_price_file_is_rejected(dqn):
    (dqn.directory / "prices.csv").write_text(PLAIN_CSV)
    dqn.assert_rejected(
        "train", "trading", "--prices", "prices.csv", expected_text=["line 31", "30 rows", "117"]
    )
    dqn.assert_rejected("train", "--prices", "missing.csv", expected_text="No such file")
    dqn.assert_rejected("train", "grid", "--prices", "prices.csv", expected_text="env trading")
    (dqn.directory / "prices.csv").write_text(format_csv(make_synthetic_bars(117)))
    dqn.train("trading", "--prices", "prices.csv", "--steps", 500)


def test_duckdb_is_not_loaded_without_price_file(dqn):
    trace_environment = os.environ | {"LD_DEBUG": "files"}
    command = dqn.build_command("train", "trading", "--steps", 500)
    stderr = subprocess.run(
        command, cwd=dqn.directory, env=trace_environment, capture_output=True, text=True
    ).stderr
    assert "libtorch_cpu" in stderr and "synthetic market" in stderr
    assert "duckdb" not in stderr


@pytest.mark.parametrize("zone_name", ["America/New_York", "Europe/Berlin", "Australia/Sydney"])
@pytest.mark.parametrize("format_template", ["%Y-%m-%d %H:%M {place}", "%d/%m/%Y %H:%M %Z"])
def test_time_zones_are_converted_across_dst_transitions(dqn, zone_name, format_template):
    start, step = datetime.datetime(2023, 3, 1, tzinfo=UTC), datetime.timedelta(minutes=30)
    times = [start + i * step for i in range(48 * 260)]
    zone, time_format = zoneinfo.ZoneInfo(zone_name), format_template.format(place=zone_name)
    lines = [
        f"{time.astimezone(zone).strftime(time_format)},{i + 1}" for i, time in enumerate(times)
    ]
    (dqn.directory / "prices.csv").write_text("\n".join(["time,close", *lines]))
    output = dqn("prices", "prices.csv").stdout.splitlines()[1:]
    assert [line[:19] for line in output] == [time.isoformat()[:19] for time in times]


def test_unknown_time_zone_is_rejected(dqn):
    rows = [
        f"2024-01-{day} 09:30 America/{'New_York' if day < 29 else 'Gotham'},5"
        for day in range(10, 30)
    ]
    (dqn.directory / "prices.csv").write_text("\n".join(["time,close", *rows]))
    dqn.assert_rejected("prices", "prices.csv", expected_text=["line 21", "Gotham"])
