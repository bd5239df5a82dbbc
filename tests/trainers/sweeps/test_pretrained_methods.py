from dataclasses import replace

import pytest

from trainers import resolve
from trainers.storage.sweep_folder import SweepFolder
from trainers.sweeps.plan import read_plan


@pytest.fixture
def configs(tmp_path):
    jobs = read_plan("pretrained-methods", SweepFolder(tmp_path)).jobs
    return {job.method: job.config for job in jobs if job.seed == 0}


def test_every_method_has_the_settings_of_the_preset(configs):
    preset = resolve("grpo", "pretrained")
    for config in configs.values():
        for table in ("env", "model", "updates", "rollout", "sampling", "lora", "learner"):
            assert getattr(config, table) == getattr(preset, table)


def test_every_teacher_has_a_control_that_differs_only_in_the_shuffle(configs):
    for name in [name for name in configs if name != "grpo" and not name.endswith("-shuffled")]:
        method, control = configs[name], configs[f"{name}-shuffled"]
        shuffle = "shuffle_prompts" if name == "distill" else "shuffle_blocks"
        assert control != method
        assert control == replace(method, algorithm=replace(method.algorithm, **{shuffle: True}))
