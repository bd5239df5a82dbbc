"""`hardware.compile`, with backends that generate no code, as that takes a minute."""

from functools import partial

import pytest
import torch
from trainer_kit import COIN, relative_error, roll_out, save_policy, small_config, steps_of, tiny_policy

import trainers.learner.learner
from agentgym import InputError
from trainers import train
from trainers.config.settings import LearnerSettings
from trainers.learner.learner import Learner
from trainers.modeling.compiling import compiled_layers
from trainers.modeling.packing import Sample


def gradient(policy, steps, compile):
    settings = LearnerSettings(gradient_checkpointing=True, micro_batch_tokens=100)
    learner = Learner(policy, settings, compile=compile)
    learner.update([Sample(step, (-1.0) ** at, 0.1) for at, step in enumerate(steps)], lr=0.0)
    return torch.cat(
        [value.flatten() for key, value in learner.optimizer.state().items() if "exp_avg/" in key]
    )


@pytest.fixture
def use_backend(monkeypatch):
    yield lambda backend: monkeypatch.setattr(
        trainers.learner.learner, "compiled_layers", partial(compiled_layers, backend=backend)
    )
    torch.compiler.reset()


def test_the_learner_alone_runs_compiled_and_new_lengths_need_no_new_graph(use_backend):
    graphs, calls = [], []

    def backend(graph, _):
        graphs.append(graph)
        return lambda *inputs: calls.append(graph) or graph(*inputs)

    use_backend(backend)
    policy = tiny_policy()
    names, steps = list(policy.model.state_dict()), steps_of(roll_out(policy, steps=1))
    assert relative_error(gradient(policy, steps, True), gradient(tiny_policy(), steps, False)) < 1e-5
    assert len(graphs) == 4  # a norm and an MLP, each with and without a gradient
    calls.clear()
    longer = steps_of(roll_out(policy, steps=2))
    assert not calls and list(policy.model.state_dict()) == names
    gradient(policy, longer, True)
    assert calls and len(graphs) == 4


def test_a_missing_compiler_names_the_setting(use_backend):
    def backend(graph, _):
        raise RuntimeError("No working C++ compiler found.")

    use_backend(backend)
    policy = tiny_policy()
    with pytest.raises(InputError, match=r"No working C\+\+ compiler.*without hardware.compile"):
        gradient(policy, steps_of(roll_out(policy, steps=1)), True)
    assert not any("forward" in vars(layer) for layer in policy.model.modules())


def test_the_setting_reaches_the_learner(use_backend, tmp_path):
    graphs = []
    use_backend(lambda graph, _: graphs.append(graph) or graph)
    settings = {"env": COIN, "model": save_policy(tiny_policy(), tmp_path / "tiny"), "updates": 1}
    small = {"rollout": {"tasks": 1, "group_size": 2}, "sampling": {"max_new_tokens": 2}}
    config = small_config("trainer_kit:NeverFlat", settings, small, {"hardware": {"compile": True}})
    train(config, tmp_path / "run", quiet=True)
    assert graphs
