"""The entry points of dqn-tune and dqn-onnx, whose dependencies are optional."""

import importlib
import sys


def run_module(module: str, packages: str) -> None:
    try:
        main = importlib.import_module(module, "dqn").main
    except ImportError as error:
        sys.exit(f"{error}; run `{sys.executable} -m pip install {packages}`")
    sys.exit(main())


def run_tuner() -> None:
    run_module(".tuning.command", "optuna 'psycopg[binary]'")


def run_onnx_export() -> None:
    run_module(".to_onnx", "torch onnx onnxruntime")
