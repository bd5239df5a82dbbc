"""A real Ray cluster of two nodes on loopback."""

import json
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
import pytest
from cluster_kit import free_port, is_alive, own_processes, tagged, wait_until
from trainer_kit import metrics_of

from trainers import compare, read_groups, resolve, train
from trainers.data.media import image_key, open_image, to_png
from trainers.data.records import Group, Media, Step, Task, Trajectory

pytestmark = pytest.mark.cluster
ray = pytest.importorskip("ray")

RAY = Path(sys.executable).with_name("ray")
ENV = "coin_envs:Traced"
SETTINGS = "--rollout.tasks 4 --rollout.group-size 4 --sampling.constrained --sampling.temperature 3"
SETTINGS += " --hardware.device cpu --eval.episodes 5 --save.no-tensorboard"


@contextmanager
def node(environment, *flags):
    command = [RAY, "start", "--block"]
    sizes = ["--num-cpus=2", "--num-gpus=0", f"--object-store-memory={100 * 2**20}"]
    with tempfile.NamedTemporaryFile() as log:
        process = subprocess.Popen([*command, *sizes, *flags], env=environment, stdout=log, stderr=log)
        try:
            wait_until(lambda: b"--block" in Path(log.name).read_bytes() or process.poll(), what="a node")
            assert process.poll() is None, Path(log.name).read_text()
            yield
        finally:
            process.terminate()
            process.wait(60)


@pytest.fixture(scope="module")
def cluster():
    address = f"127.0.0.2:{free_port()}"  # Ray would swap 127.0.0.1 for the machine's outside address
    # pytest's own folders are too deep for Ray's sockets.
    with tempfile.TemporaryDirectory() as home:
        # Without this file a head calls the clouds' metadata services, even with usage stats off.
        (Path(home) / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        with own_processes(HOME=home, RAY_TMPDIR=home, RAY_USAGE_STATS_ENABLED="0") as environment:
            if "get-auth-token" in subprocess.check_output([RAY, "--help"], env=environment, text=True):
                subprocess.check_output([RAY, "get-auth-token", "--generate"], env=environment)
            head = ["--head", "--include-dashboard=false", f"--port={address.partition(':')[2]}"]
            with (
                node(environment, "--node-ip-address=127.0.0.2", *head),
                node(environment, "--node-ip-address=127.0.0.3", f"--address={address}"),
            ):
                yield address, environment
            wait_until(lambda: not tagged(environment), 60, "the end of the cluster's processes")


@contextmanager
def training(cluster, folder, flags):
    """The run in progress. Afterwards, no process that it started may be left on the cluster."""
    address, environment = cluster
    (folder / "trace").mkdir(exist_ok=True)
    command = [sys.executable, "-m", "trainers", "train", "grpo", "--env", ENV, "--model", "nano"]
    command += [
        "--env-arg",
        f"trace={folder / 'trace'}",
        "--out",
        folder / "run",
        "--cluster.address",
        address,
    ]
    with (folder / "log").open("w") as log:
        arguments = [*command, *SETTINGS.split(), *flags.split()]
        process = subprocess.Popen(arguments, env=environment, stdout=log, stderr=log)
        try:
            yield process
        finally:
            process.kill()
            process.wait()
    ours = [int(path.name) for path in (folder / "trace").glob("[0-9]*")]
    wait_until(
        lambda: not {process.pid for process in tagged(environment)} & set(ours), 60, "the end of the workers"
    )


def finished(process, folder):
    status = process.wait(400)
    return status, (folder / "log").read_text()


def replies(run, update):
    groups = read_groups(run / f"trajectories/{update:06d}.jsonl.gz")
    return [(group.task, [episode.steps[0].ids for episode in group.trajectories]) for group in groups]


def test_a_killed_worker_is_replaced_and_the_run_is_that_of_one_process(cluster, tmp_path):
    trace = tmp_path / "trace"
    with training(cluster, tmp_path, "--updates 4 --rollout.tasks 3 --cluster.rollout-workers 2") as process:
        (trace / "stall-after").write_text(str(tmp_path / "run/trajectories/000002.jsonl.gz"))
        wait_until(lambda: (trace / "stalled").is_symlink() or process.poll() is not None, 400, "an episode")
        victim = psutil.Process(int((trace / "stalled").readlink().name))
        assert victim in tagged(cluster[1])
        victim.kill()
        status, log = finished(process, tmp_path)
        assert status == 0 and "a rollout worker was lost" in log, log
        assert not is_alive(victim)
    nodes = {path.read_text() for path in trace.glob("[0-9]*")} - {""}
    assert len(nodes) == 2

    rows = metrics_of(tmp_path / "run")
    assert [row["errors"] for row in rows] == [0] * 4 and max(row["logprob_gap"] for row in rows) < 1e-4
    config = resolve(
        "grpo", tmp_path / "run/config.toml", cluster={"rollout_workers": 0}, env_args={"trace": ""}
    )
    train(config, tmp_path / "alone", quiet=True)
    for update in range(1, 5):
        assert replies(tmp_path / "run", update) == replies(tmp_path / "alone", update)
    alone = metrics_of(tmp_path / "alone")
    assert [row["grad_norm"] for row in rows] == pytest.approx([row["grad_norm"] for row in alone], rel=1e-2)


def test_ray_places_learner_ranks_and_a_signal_leaves_a_sharded_checkpoint(cluster, tmp_path):
    flags = (
        "--updates 9999 --save.checkpoint-every 9999 --cluster.learner-ranks 2 --cluster.rollout-workers 1"
    )
    with training(cluster, tmp_path, flags) as process:
        second = tmp_path / "run/trajectories/000002.jsonl.gz"
        wait_until(lambda: second.exists() or process.poll() is not None, 400, "a second update")
        process.send_signal(signal.SIGINT)
        status, log = finished(process, tmp_path)
        assert status == 128 + signal.SIGINT, log
    (checkpoint,) = (tmp_path / "run/checkpoints").iterdir()
    state = json.loads((checkpoint / "state.json").read_text())
    assert (state["shards"], state["update"]) == (2, len(metrics_of(tmp_path / "run")))
    assert metrics_of(tmp_path / "run")[0]["grad_norm"] > 0


def test_a_frame_leaves_a_worker_once_and_whole():
    pixels = np.random.default_rng(0).integers(256, size=(32, 48, 3), dtype=np.uint8)
    frame, task = Media("image", image_key(pixels), (48, 32), 9, 4, to_png(pixels)), Task("left", 0)
    group = Group(task, [Trajectory(task, steps=[Step("", media=(frame,)) for _ in range(8)])])
    sent = ray.cloudpickle.dumps(group)
    received = ray.cloudpickle.loads(sent)
    assert received == group and len(sent) < 2 * len(frame.data)
    assert np.array_equal(open_image(received.trajectories[0].steps[-1].media[0]), pixels)


def test_a_cluster_that_is_too_small_is_refused(cluster, tmp_path):
    with training(cluster, tmp_path, "--cluster.rollout-workers 5") as process:
        status, log = finished(process, tmp_path)
    assert status == 2 and "need 5 CPUs, and the Ray cluster has 4" in log


def test_a_sweep_runs_on_the_cluster_and_a_signal_saves_its_runs(cluster, tmp_path):
    address, environment = cluster
    (tmp_path / "sweep.toml").write_text(
        """
        env = "coin_envs:Coin"
        model = "nano"
        seeds = [0]
        rollout = { tasks = 2, group_size = 2 }
        sampling = { constrained = true, temperature = 3 }
        save = { tensorboard = false, checkpoint_every = 99999 }
        hardware = { device = "cpu", threads = 2 }
        methods = { grpo = { updates = 1 }, rloo = { updates = 99999 } }
        evaluations.test = {}
        """
    )
    command = [sys.executable, "-m", "trainers", "sweep", "sweep.toml", "--out", "out", "--ray", address]
    endless = tmp_path / "out/rloo/seed-0"
    with (tmp_path / "log").open("w") as log:
        process = subprocess.Popen(command, cwd=tmp_path, env=environment, stdout=log, stderr=log)
    try:

        def one_ended_and_one_goes_on():
            going = (endless / "trajectories/000002.jsonl.gz").exists()
            return process.poll() is not None or (going and "of 2)" in (tmp_path / "log").read_text())

        wait_until(one_ended_and_one_goes_on, 400, "both runs")
        process.send_signal(signal.SIGINT)
        status, printed = finished(process, tmp_path)
    finally:
        process.kill()
    assert status == 128 + signal.SIGINT and "Finished grpo, seed 0" in printed, printed
    assert [(row.name, row.tasks) for row in compare(tmp_path / "out").rows] == [("grpo", 5)]
    (checkpoint,) = (endless / "checkpoints").iterdir()
    assert json.loads((checkpoint / "state.json").read_text())["update"] == len(metrics_of(endless))
