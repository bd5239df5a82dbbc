"""What a run may change: its own instance of the algorithm, and the credit on its steps."""

from dataclasses import asdict, dataclass, field, replace

import pytest
import torch
from method_kit import logprob, make_group, started, with_block
from trainer_kit import COIN, small_config

from trainers import train
from trainers.algorithms.base import Algorithm, assign_credit, create_algorithm, standardise
from trainers.data.records import steps_of
from trainers.data.trajectory_files import credit_of, to_plain


@dataclass
class Tally(Algorithm):
    seen: list[int] = field(default_factory=list)

    def after_update(self, groups):
        self.seen.append(len(groups))


def mixed_group():
    return make_group("task", [(True, 0.0, [4, 3]), (False, 0.0, [5, 6, 2])])


@pytest.mark.parametrize("name", ["avatar", "ppo"])
def test_training_leaves_the_settings_as_they_were(name, tmp_path):
    config = small_config(name, {"env": COIN, "model": "nano", "updates": 1})
    before = asdict(config.algorithm)
    train(config, tmp_path, quiet=True)
    assert vars(config.algorithm) == before


def test_an_algorithm_shares_no_list_with_its_settings():
    settings = Tally(seen=[7])
    algorithm = create_algorithm(settings)
    algorithm.after_update([])
    assert (settings.seen, algorithm.seen) == ([7], [7, 0])


def test_a_second_method_replaces_the_credit_on_the_steps_and_neither_changes_the_stored_rollout():
    group = mixed_group()
    stored = list(map(to_plain, group.trajectories))
    oppo, rloo = started("oppo"), started("rloo")
    assign_credit(oppo, oppo.run, [group])
    assert list(credit_of(group)[0][0]) == ["advantage", "evidence", "belief", "prior"]
    assert list(map(to_plain, group.trajectories)) == stored
    assign_credit(rloo, rloo.run, [group])
    assert credit_of(group) == [[{"advantage": 1.0}] * 2, [{"advantage": -1.0}] * 3]
    group.trajectories[1].error = "lost"
    assign_credit(rloo, rloo.run, [group])
    assert credit_of(group) == [[{"advantage": 0.0}] * 2, [None] * 3]


def test_gaps_and_traces_can_still_be_read_by_the_id_of_a_step():
    run, (step, too_long, *_) = started("grpo").run, steps_of(mixed_group().trajectories)
    run.scorer.fits = lambda informed: informed.ids != too_long.ids
    pairs = [(played, run.before_reply(played, "answer", "42")) for played in (too_long, step)]
    context = with_block(step.context, "answer", "42")
    expected = [logprob(context, step.ids, at) - plain for at, plain in enumerate(step.logprobs)]
    gaps = run.gaps(pairs)
    assert {key: gap.tolist() for key, gap in gaps.items()} == {id(step): expected}
    assert run.metrics == {"teacher_steps": 1, "teacher_too_long": 1}
    copy = replace(step)
    run.trace(step, gap=gaps[id(step)])
    assert run.traces[id(step)]["gap"].tolist() == step.traces["gap"].tolist() == expected
    assert copy.traces == {}


@pytest.mark.parametrize(
    ("values", "options", "expected"),
    [
        ([1, 5], {"epsilon": 0}, [-1, 1]),
        ([1, 5], {"epsilon": 2}, [-0.5, 0.5]),
        ([1, 5], {"epsilon": 0, "min_std": 8}, [-0.25, 0.25]),
        ([3, 3], {"min_std": 8}, [0, 0]),
        ([3, 3], {"epsilon": 0, "mean": 1.0, "std": torch.tensor(0.5)}, [4, 4]),
    ],
)
def test_standardise(values, options, expected):
    assert standardise(torch.tensor(values, dtype=torch.float64), **options).tolist() == expected
