"""Installs packages from conda-forge into a folder, with no conda on the machine."""

import asyncio
import sys
from pathlib import Path

import rattler


async def install(folder: Path, specs: list[str]) -> None:
    cache = folder / "cache"
    records = await rattler.solve(
        ["conda-forge"],
        specs,
        gateway=rattler.Gateway(cache_dir=cache / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, folder, cache_dir=cache / "packages", show_progress=False)


if __name__ == "__main__":
    asyncio.run(install(Path(sys.argv[1]), sys.argv[2:]))
