#!/usr/bin/env python3
"""Finds the package dqn, in this checkout or, once installed, in lib/dqn."""

import sys
from pathlib import Path

here = Path(__file__).resolve().parent
sys.path.insert(0, str(here.parent / ("lib/dqn/python" if here.name == "bin" else "../src/python")))
from dqn.tools import tune  # noqa: E402

tune()
