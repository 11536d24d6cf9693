"""Programs from conda-forge, installed on first use."""

import sys
from pathlib import Path

from fanout_platform.local.home import cache
from fanout_platform.local.programs import PUBLIC_UMASK, cached, run


def install(name: str, *specs: str) -> Path:
    """The prefix that holds these packages, as in `install("java", "openjdk 21.*") / "bin"`."""

    def fill(prefix: Path) -> None:
        # In a process of its own, because rattler's threads would not survive the caller's forks.
        run(
            [sys.executable, "-P", "-m", __name__, prefix, *specs],
            "install_failed",
            f"{name} could not be installed from conda-forge: {{cause}}. "
            "Check the network and the free disk space, then try again.",
            umask=PUBLIC_UMASK,
        )

    return cached(name, specs, fill)


async def _download(prefix: str, specs: list[str]) -> None:
    import rattler

    downloads = cache() / "downloads"
    records = await rattler.solve(
        ["conda-forge"],
        specs,
        gateway=rattler.Gateway(cache_dir=downloads / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=downloads / "packages", show_progress=False)


if __name__ == "__main__":
    import asyncio
    import os

    try:
        asyncio.run(_download(sys.argv[1], sys.argv[2:]))
    except Exception as error:
        sys.exit(" ".join(str(error).split()))
    os._exit(0)  # rattler's threads can crash an interpreter that is shutting down
