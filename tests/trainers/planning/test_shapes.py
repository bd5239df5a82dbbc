import re

import pytest

from trainers.config.presets import assets_folder
from trainers.planning.shapes import empty_model, shipped_shapes

# The real checkpoints' counts.
PARAMETERS = {
    "Qwen/Qwen2.5-1.5B-Instruct": 1_543_714_304,
    "Qwen/Qwen2.5-3B-Instruct": 3_085_938_688,
    "Qwen/Qwen2.5-7B-Instruct": 7_615_616_512,
    "Qwen/Qwen3-4B": 4_022_468_096,
    "Qwen/Qwen3-8B": 8_190_735_360,
    "Qwen/Qwen3-32B": 32_762_123_264,
    "Qwen/Qwen2-VL-7B-Instruct": 8_291_375_616,
    "Qwen/Qwen2.5-VL-7B-Instruct": 8_292_166_656,
    "Qwen/Qwen2.5-VL-32B-Instruct": 33_452_718_336,
    "Qwen/Qwen2.5-Omni-7B": 8_931_813_888,  # its thinker
}


@pytest.mark.parametrize("name", shipped_shapes())
def test_a_shipped_shape_has_the_real_models_parameter_count(name):
    assert empty_model(name).num_parameters() == PARAMETERS[name]


def test_every_qwen_model_that_a_preset_names_has_its_shape():
    texts = (path.read_text() for path in (assets_folder() / "presets").glob("*.toml"))
    named = {name for text in texts for name in re.findall(r'(Qwen/[\w.-]+)"', text)}
    assert named and named <= shipped_shapes().keys()
