"""Synthetic price bars, and their CSV formatting and parsing."""

import csv
import datetime
import io

import numpy as np

COLUMN_NAMES = ["Date", "Open", "High", "Low", "Close", "Volume"]


def make_synthetic_bars(
    bar_count, seed=0, interval=datetime.timedelta(days=1), start_date=(2023, 12, 20)
):
    """Returns rows of time, open, high, low, close and volume, with prices around 1,000."""
    rng = np.random.default_rng(seed)
    price_path = (
        1000 * np.exp(np.cumsum(rng.normal(0, 0.01, (bar_count, 2)))).reshape(bar_count, 2)
    ).round(2)
    start = datetime.datetime(*start_date)
    return [
        [
            start + i * interval,
            open_price,
            round(max(open_price, close_price) + 1.5, 2),
            round(min(open_price, close_price) - 1.25, 2),
            close_price,
            10_000 * (120 + i % 700),
        ]
        for i, (open_price, close_price) in enumerate(price_path.tolist())
    ]


def format_csv(rows, header=COLUMN_NAMES, separator=",", **dialect):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, **{"lineterminator": "\n"} | dialect).writerows(
        [header, *rows] if header else rows
    )
    return text.getvalue()


def parse_bars(output):
    header, *rows = csv.reader(output.splitlines())
    assert header == ["time", "open", "high", "low", "close", "volume"]
    return [
        [datetime.datetime.fromisoformat(time), *(float(cell) if cell else None for cell in cells)]
        for time, *cells in rows
    ]
