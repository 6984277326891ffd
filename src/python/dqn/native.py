"""Locates the trainer and its library in a wheel, an installation or a checkout."""

import importlib.util
import os
from pathlib import Path

PACKAGE_DIR = Path(__file__).resolve().parent
WHEEL_NATIVE_DIR = PACKAGE_DIR / "_native"


def find_file(install_path: str, build_path: str) -> Path:
    if WHEEL_NATIVE_DIR.exists():
        return WHEEL_NATIVE_DIR / install_path
    if PACKAGE_DIR.match("lib/dqn/python/dqn"):
        return PACKAGE_DIR.parents[3] / install_path
    return Path(os.getenv("DQN_BUILD", PACKAGE_DIR.parents[2] / "build"), build_path).absolute()


def find_executable() -> Path:
    return find_file("bin/dqn", "dqn")


def make_environ() -> dict[str, str]:
    """A wheel's trainer needs LD_LIBRARY_PATH unless torch is in the same site-packages."""
    environ = dict(os.environ)
    torch = importlib.util.find_spec("torch") if WHEEL_NATIVE_DIR.exists() else None
    site_dir = Path(torch.origin).resolve().parents[1] if torch and torch.origin else None
    if site_dir and site_dir != PACKAGE_DIR.parent:
        paths = site_dir / "torch/lib", site_dir / "nvidia/cu13/lib", os.getenv("LD_LIBRARY_PATH")
        environ["LD_LIBRARY_PATH"] = ":".join(str(path) for path in paths if path)
    return environ
