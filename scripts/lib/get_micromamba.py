"""Installs conda-forge's micromamba into the given directory, on a machine with no conda tool."""

import asyncio
import os
import sys

from rattler import VirtualPackage, install, solve


async def install_micromamba(prefix: str) -> None:
    packages = await solve(
        ["conda-forge"], ["micromamba=2"], virtual_packages=VirtualPackage.detect()
    )
    await install(packages, prefix, show_progress=False)


if __name__ == "__main__":
    asyncio.run(install_micromamba(os.path.abspath(sys.argv[1])))
