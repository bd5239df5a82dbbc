"""Filling the cache with ALFWorld's game files."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from agentgym.common.files import cache_root
from agentgym.common.locks import Unwritable
from agentgym.common.terminal import one_line
from agentgym.downloads.archives import unpack
from agentgym.downloads.staging import Staging, staging_for
from agentgym.errors import InputError

RELEASES_URL = "https://github.com/alfworld/alfworld/releases/download"
# The three that alfworld 0.4.2 downloads. The last holds the games, worded "move X to Y".
OFFICIAL_ARCHIVES = (
    "0.2.2/json_2.1.1_json.zip",
    "0.2.2/json_2.1.1_pddl.zip",
    "0.4.0/json_2.1.2_tw-pddl.zip",
)
DATA_FOLDER = "json_2.1.1"
GAME_FILE = "game.tw-pddl"


@dataclass(frozen=True)
class Installation:
    """The result of `install_alfworld`.

    Attributes:
        folder: The `json_2.1.1` folder.
        games: The number of game files in each split.
        unpacked: False if games were there already, so that nothing was downloaded.
        differing: How many files were there already with other contents.
    """

    folder: Path
    games: dict[str, int]
    unpacked: bool
    differing: int = 0


def cache_folder() -> Path:
    """The folder that holds `json_2.1.1` once the games are installed. It may not exist yet."""
    return cache_root() / "alfworld"


def install_alfworld(
    archives: Sequence[str | os.PathLike[str]] = (),
    *,
    base_url: str = RELEASES_URL,
    force: bool = False,
    timeout: float = 30.0,
    show_progress: bool = True,
) -> Installation:
    """Add ALFWorld's games to the cache. After a failure the cache is as it was before.

    Args:
        archives: Local zip or tar archives. With none, the official ones are downloaded,
            unless the cache has games already.
        base_url: The address that `OFFICIAL_ARCHIVES` are relative to.
        force: Download even if the cache has games, and replace the files that differ. Others stay.
        timeout: Seconds without data from the server before a download fails.
        show_progress: Whether to draw progress bars on standard error.
    """
    local = [Path(archive).expanduser() for archive in archives]
    for archive in local:
        if not archive.is_file():
            raise InputError(f"There is no archive file at {archive}.")
    folder = cache_folder() / DATA_FOLDER
    try:
        with staging_for(folder) as staging:
            if not local and not force and (games := _count_games(folder)):
                return Installation(folder, games, unpacked=False)
            _fill(staging, local, base_url, timeout, show_progress)
            differing = staging.commit(replace=force)
    except Unwritable as error:
        raise InputError(f"{error} AGENTGYM_CACHE moves the cache.") from error
    except OSError as error:
        raise InputError(
            f"Cannot write to {folder.parent}: {error.strerror or error}. AGENTGYM_CACHE moves the cache."
        ) from error
    return Installation(folder, _count_games(folder), unpacked=True, differing=differing)


def _fill(staging: Staging, local: list[Path], base_url: str, timeout: float, show_progress: bool) -> None:
    # The environment imports this module, and should not wait for httpx and rich.
    from agentgym.common.progress import byte_progress
    from agentgym.downloads.transfers import fetch

    def add(archive: Path) -> None:
        size = archive.stat().st_size
        bar = progress.add_task(f"Unpacking {one_line(archive.name)}", total=size)
        show = partial(progress.update, bar)
        if not unpack(archive, DATA_FOLDER, staging.incoming, on_progress=lambda read: show(completed=read)):
            raise InputError(
                f"{archive.name} is not ALFWorld data: it has no files in a {DATA_FOLDER} folder."
            )
        show(completed=size)

    with byte_progress(show_progress) as progress:
        for archive in local:
            add(archive)
        for name in () if local else OFFICIAL_ARCHIVES:
            url, archive = f"{base_url.rstrip('/')}/{name}", staging.scratch / Path(name).name
            fetch(url, archive, progress, timeout)
            try:
                add(archive)
            except InputError as error:
                # The temporary copy is about to vanish, so name where it came from.
                raise InputError(str(error).replace(str(archive), url)) from error


def _count_games(folder: Path) -> dict[str, int]:
    return dict(sorted(Counter(game.parents[2].name for game in folder.glob(f"*/*/*/{GAME_FILE}")).items()))
