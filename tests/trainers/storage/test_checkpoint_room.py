"""How much of the disk checkpoints take while one is being written."""

import shutil
from types import SimpleNamespace

import pytest
import torch

from agentgym.common.writing import NoRoom
from trainers.storage import checkpoints


def save(folder, update, keep=2, spare=None):
    weights = {"weights/one": torch.full((25_000,), float(update))}
    state = checkpoints.Checkpoint(
        update, weights, {"buffer": torch.zeros(25_000)}, {"model": "", "data": ""}
    )
    checkpoints.save(folder, state, keep, spare=spare)


def updates_in(folder):
    return sorted(int(path.name) for path in folder.glob("0*"))


@pytest.mark.parametrize(
    ("keep", "spare", "during", "after"),
    [(1, None, [4], [5]), (2, None, [4], [4, 5]), (3, None, [3, 4], [3, 4, 5]), (2, 3, [3, 4], [3, 4, 5])],
)
def test_only_what_will_be_kept_and_the_latest_stay_during_a_write(
    keep, spare, during, after, tmp_path, monkeypatch
):
    for update in range(1, 5):
        save(tmp_path, update, keep, spare)

    def save_file(*arguments, real=checkpoints.save_file):
        seen.append(updates_in(tmp_path))
        real(*arguments)

    seen = []
    monkeypatch.setattr(checkpoints, "save_file", save_file)
    save(tmp_path, 5, keep, spare)
    assert (seen[0], updates_in(tmp_path)) == (during, after)


def test_a_checkpoint_that_cannot_fit_is_not_begun_and_removes_none(tmp_path, monkeypatch):
    save(tmp_path, 1)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(total=10**9, free=150_000))
    with pytest.raises(NoRoom, match=r"000002: it takes 200\.0 kB, and the disk has room for 150\.0 kB"):
        save(tmp_path, 2)
    assert [path.name for path in tmp_path.iterdir()] == ["000001"]


@pytest.mark.parametrize("total", [10**9, 0])
def test_the_room_of_an_outdated_checkpoint_counts(total, tmp_path, monkeypatch):
    for update in (1, 2):
        save(tmp_path, update)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(total=total, free=0))
    save(tmp_path, 3, keep=2 if total else 3)  # a disk that gives no size is trusted
    assert checkpoints.load_latest(tmp_path).learner["weights/one"][0] == 3
