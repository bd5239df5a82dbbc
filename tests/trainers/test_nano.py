import runpy
from pathlib import Path

import torch
from trainer_kit import HOUSEHOLD, tokenizer

from trainers import evaluate, resolve, resolve_eval
from trainers.model_settings import model_location
from trainers.optimizer import orthogonalise
from trainers.scratch_weights import new_model

CHECKOUT = Path(__file__).parents[2]


def test_nano_is_small_and_its_recipe_sees_generated_games_only():
    assert sum(path.stat().st_size for path in Path(model_location("nano")).glob("*.*")) < 5_000_000
    recipe = resolve("sft", "nano")
    assert (recipe.env, recipe.model, recipe.env_args) == (HOUSEHOLD, "scratch", {})


def test_nano_plays_held_out_games():
    assert evaluate(resolve_eval(env=HOUSEHOLD, model="nano", limit=40))["success_rate"] > 0.6


def test_nano_reads_each_kind_of_block():
    results = runpy.run_path(str(CHECKOUT / "benchmarks" / "teacher_check.py"))["check"]("nano", 40)
    assert len(results) == 3
    for scores in results.values():
        assert scores["own"] - scores["other"] > scores["margin"]


def test_an_untrained_scratch_model_attends_to_what_followed_a_repeated_token():
    torch.manual_seed(0)
    model = new_model(tokenizer(), layers=2, width=128)
    model.set_attn_implementation("eager")
    first, second = model(torch.arange(300, 340).repeat(2)[None], output_attentions=True).attentions
    assert first[0, 0, 1:].argmax(-1).tolist() == list(range(79))
    assert (second[0, 0, 41:].argmax(-1) == torch.arange(2, 41)).float().mean() > 0.8


def test_muon_evens_out_singular_values():
    torch.manual_seed(0)
    for shape in ((16, 48), (48, 16)):
        matrix = torch.randn(shape) * torch.logspace(-1, 0, shape[1])
        values = torch.linalg.svdvals(orthogonalise(matrix))
        assert values.min() > 0.6 and values.max() < 1.25
