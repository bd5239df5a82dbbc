"""Fixtures for the data that the tests read but the repository does not hold."""

import os
import tarfile
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).resolve().parent.parent
ALFWORLD_SPLITS = ("train", "valid_seen", "valid_unseen", "valid_train")


@pytest.fixture(scope="session")
def shared_data():
    """The test data folder. Without it a test is skipped, except in CI, where it fails."""
    folder = Path(os.environ.get("AGENTGYM_TEST_DATA") or CHECKOUT.parent / "shared" / "data").resolve()
    if not folder.is_dir():
        stop = pytest.fail if os.environ.get("CI", "").lower() == "true" else pytest.skip
        stop(f"no test data in {folder}; set AGENTGYM_TEST_DATA")
    return folder


@pytest.fixture(scope="session")
def alfworld_data(shared_data, tmp_path_factory):
    """A `json_2.1.1` folder with 528 real games. Tests share it, so copy what you change."""
    folder = tmp_path_factory.mktemp("alfworld")
    for split in ALFWORLD_SPLITS:
        with tarfile.open(shared_data / "alfworld" / f"{split}.tar.xz") as archive:
            archive.extractall(folder, filter="data")
    return folder / "json_2.1.1"
