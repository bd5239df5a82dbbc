"""save.background, on a stand-in for a card. Run as a program, this file is a rank of the sharded test."""

import errno
import os
import sys
import threading
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pytest
from card_kit import case_config
from cluster_kit import torchrun
from trainer_kit import save_policy, tiny_policy, weights_of

from agentgym import EnvError
from agentgym.common.writing import NoRoom
from trainers import train
from trainers.config.settings import SaveSettings
from trainers.distributed.ranks import joined_ranks
from trainers.modeling import offloading
from trainers.storage import checkpoints
from trainers.storage.run_folder import numbered_files
from trainers.training import loop, rollback


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("background")
    save_policy(tiny_policy(num_hidden_layers=1), folder / "policy")
    return folder


def config_of(folder, case="ppo", **save):
    settings = SaveSettings(**{"checkpoint_every": 2, "keep_checkpoints": 3, "tensorboard": False, **save})
    return replace(case_config(case, folder, updates=5), save=settings)


@contextmanager
def slow_disk(after_update=lambda update: None, error=None):
    """A thread's writes wait until update 3 has changed the weights. Yields the updates so written."""
    may_write, written = threading.Event(), set()

    def save_file(tensors, path, real=checkpoints.save_file):
        if threading.current_thread() is not threading.main_thread():
            assert may_write.wait(300)
            written.add(int(path.parent.name.split(".")[1]))
            if error:
                raise error
        real(tensors, path)

    def run_update(run, update, poll, real=loop.run_update):
        real(run, update, poll)
        if update == 3:
            may_write.set()
        after_update(update)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(offloading, "is_card", lambda device: True)
        patch.setattr(checkpoints, "save_file", save_file)
        patch.setattr(loop, "run_update", run_update)
        yield written


def tensor_files(run):
    return {str(path.relative_to(run)): path.read_bytes() for path in run.glob("checkpoints/*/*.safetensors")}


def saved(run):
    return list(numbered_files(run / "checkpoints"))


@pytest.mark.parametrize("case", ["ppo", "sdpo"])
def test_training_goes_on_and_the_checkpoint_is_still_of_its_own_update(case, folder, tmp_path):
    with slow_disk() as written:
        train(config_of(folder, case, background=False), tmp_path / "waits", quiet=True)
        assert not written
    with slow_disk() as written:
        train(config_of(folder, case), tmp_path / "goes on", quiet=True)
    assert written == {2, 4} and saved(tmp_path / "goes on") == [2, 4, 5]
    assert tensor_files(tmp_path / "goes on") == tensor_files(tmp_path / "waits")
    assert checkpoints.load(tmp_path / "goes on/checkpoints/000002").verified


def test_training_waits_if_the_host_has_no_room_for_a_copy(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(rollback, "free_host_memory", lambda: 1000)
    with slow_disk() as written:
        train(config_of(folder, keep_checkpoints=9), tmp_path, quiet=True)
    assert not written and {2, 4, 5} <= set(saved(tmp_path))


@pytest.mark.parametrize(("error", "expected"), [(EnvError, [2, 3]), (ZeroDivisionError, [2])])
def test_a_run_that_stops_finishes_the_write_and_resumes_exactly(error, expected, folder, tmp_path):
    def stop(update):
        if update == 3:
            raise error("stop")

    with slow_disk(stop), pytest.raises(error):
        train(config_of(folder), tmp_path / "stopped", quiet=True)
    assert saved(tmp_path / "stopped") == expected
    for name in ("stopped", "unbroken"):
        train(config_of(folder), tmp_path / name, resume=True, quiet=True)
    assert weights_of(tmp_path / "stopped") == weights_of(tmp_path / "unbroken")


def test_a_write_that_fails_stops_the_run_and_is_not_counted(folder, tmp_path, capsys):
    with slow_disk(error=OSError(errno.ENOSPC, "No space left")), pytest.raises(NoRoom, match="000002"):
        train(config_of(folder), tmp_path)
    (last,) = saved(tmp_path)  # the stop's own, at whichever update saw the failure
    printed = capsys.readouterr()
    assert last in (3, 4) and f"Stopped with {last} updates saved" in printed.out + printed.err
    assert len(list((tmp_path / "checkpoints").iterdir())) == 1


@pytest.mark.cluster
def test_sharded_ranks_write_together_and_stop_together(folder):
    torchrun(2, __file__, folder)
    files = tensor_files(folder / "goes on")
    assert "checkpoints/000002/learner.rank-1.safetensors" in files and files == tensor_files(
        folder / "waits"
    )
    assert saved(folder / "full") in ([3], [4])


if __name__ == "__main__":
    with joined_ranks("cpu"):
        root = Path(sys.argv[1])
        for name, background in (("waits", False), ("goes on", True)):
            with slow_disk() as in_threads:
                train(config_of(root, background=background), root / name, quiet=True)
            assert in_threads == ({2, 4} if background else set())
        full = OSError(errno.ENOSPC, "No space left") if os.environ["RANK"] == "1" else None
        with slow_disk(error=full), pytest.raises(NoRoom):
            train(config_of(root), root / "full", quiet=True)
