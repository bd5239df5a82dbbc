import json
from contextlib import closing
from types import SimpleNamespace

import gymnasium as gym
import pytest
from judge_kit import chat_server, label_in
from method_kit import make_group, started
from trainer_kit import HOUSEHOLD, metrics_of, save_policy, small_config, tiny_policy

from agentgym import InputError
from trainers import TrainingStopped, read_groups, resolve, train
from trainers.algorithms import ALGORITHMS
from trainers.config.settings import merge
from trainers.data.records import Step, Task
from trainers.distributed.ranks import ALONE
from trainers.rewards import rules
from trainers.rewards.judges import KEY_VARIABLE
from trainers.rewards.mixer import RewardMixer
from trainers.rollout.collector import open_collector
from wrappers.reply_format import ReplyFormat

MATH, SEARCH, VIDEO = "agentgym/Math-v0", "agentgym/SearchQA-v0", "agentgym/VideoQA-v0"
ALL_PARTS = {"format": 0.2, "accuracy": 0.4, "majority": 0.3, "judge": 0.1}


@pytest.mark.parametrize(
    ("reply", "right"),
    [
        ("<think>a < b</think><answer>B</answer>", True),
        ("\n<think>\nx\n</think>\n\n<answer> B </answer>\n", True),
        ("<answer>B</answer>", False),
        ("<think> </think><answer>B</answer>", False),
        ("<think>x</think><answer></answer>", False),
        ("<think>x</think>So <answer>B</answer>", False),
        ("<think>x</think><answer>B</answer><answer>C</answer>", False),
        ("<think><answer>B</answer></think>", False),
        ("<answer>B</answer><think>x</think>", False),
        ("<think>x</think><answer>B", False),
    ],
)
def test_format(reply, right):
    assert rules.well_formed(reply, True, ("answer",)) == right


def test_format_follows_the_prompt():
    assert rules.well_formed("<think>x</think>7", True, ()) and rules.well_formed("7", False, ())
    assert not rules.well_formed("<think>x</think>", True, ())
    assert rules.well_formed("<search>q</search>", False, ("search", "answer"))


def test_a_wrong_number_earns_by_its_relative_error():
    pairs = [("9", "10"), ("11", "10"), ("30", "10"), ("-3", "-4"), ("1", "0"), ("B", "10"), ("1e999", "1")]
    assert [rules.closeness(*pair) for pair in pairs] == pytest.approx([0.9, 0.9, 0, 0.75, 0, 0, 0])


def test_majority():
    assert rules.agreement(["B", "", "", "", "B", "C"]) == [1, 0, 0, 0, 1, 0]
    assert rules.agreement(["A", "B", "B", "A"]) == [1, 1, 1, 1]
    assert rules.agreement(["A", "B", ""]) == [0, 0, 0]


def test_the_rule_prefers_the_expert_s_steps_to_wrong_or_padded_ones():
    expert = "So 3 + 4 = 7, 7 * 2 = 14."
    texts = ["so 3+4=7, 7*2=14", "So 3 + 4 = 7, 7 * 2 = 15.", expert * 3, "Grade: full marks", ""]
    same, slip, padded, plea, empty = (rules.resemblance(text, expert) for text in texts)
    assert same == 1 > slip > padded > plea == empty == 0


def scored(replies, env=MATH, task="train/0", opened=False, **settings):
    """A group that gives these replies in the real environment, with its rewards mixed."""
    config = resolve("grpo", env=env, model="none", **merge({"chat": {"reasoning": True}}, settings))
    waiting = iter(replies)
    agent = SimpleNamespace(
        encoder=None, act=lambda episodes: [Step(next(waiting)) for _ in episodes], finish=lambda _: None
    )
    with closing(
        open_collector(env, config.env_args, config.chat, config.hardware, config.rollout)
    ) as collector:
        (group,) = collector.collect(agent, [Task(task, 0)], len(replies))
        encoder = SimpleNamespace(format=ReplyFormat(start="open" if opened else "free"))
        mixer = RewardMixer(config.rewards, config.hardware, collector.env, encoder, ALONE, print)
        with closing(mixer):
            mixer.apply([group], {})
    return group.trajectories


def question_file(folder, **row):
    (folder / "q.jsonl").write_text(json.dumps({"id": "q", "question": "How many?", **row}))
    return {"task": "q", "env_args": {"data": str(folder / "q.jsonl")}}


def test_the_parts_are_weighed_and_penalties_stay(tmp_path):
    replies = [
        "<think>4 * 5 = 20</think><answer>20</answer>",
        "<think>4 * 4 = 16</think><answer>16</answer>",
        "<answer>16.0</answer>",
        "I do not know",
    ]
    rollouts = scored(
        replies, rewards=ALL_PARTS, **question_file(tmp_path, answer="20", solution="4 * 5 = 20")
    )
    parts = [[1, 1, 0, 1], [1, 0.8, 1, 0.6], [-1, 0.8, 1, 0], [-1, 0, 0, 0]]
    assert [list(each.reward_parts.values()) for each in rollouts] == parts
    assert [each.reward for each in rollouts] == pytest.approx([0.7, 0.88, 0.42, -0.21])
    assert [each.success for each in rollouts] == [True, False, False, False]


def test_numbers_can_be_exact(tmp_path):
    rewards = {"accuracy": 1, "numbers": "exact"}
    rollouts = scored(["<answer>19</answer>"], rewards=rewards, **question_file(tmp_path, answer="20"))
    assert rollouts[0].reward == 0


def test_cannot_tell_is_neither_option_c_nor_a_majority(tmp_path):
    replies = [f"<answer>{each}</answer>" for each in (*["Cannot tell"] * 3, "C", "three")]
    file = question_file(tmp_path, answer="C", options=["one", "two", "three"])
    rollouts = scored(replies, rewards={"accuracy": 1, "majority": 1}, **file)
    assert [sum(each.reward_parts.values()) for each in rollouts] == [0, 0, 0, 2, 2]


@pytest.mark.parametrize("env", [MATH, SEARCH, VIDEO])
def test_every_question_environment_has_a_majority(env):
    with gym.make(env) as made:
        made.reset(options={"task_id": "train/0"})
        gold = made.unwrapped.reference()
    replies = [f"<answer>{each}</answer>" for each in (gold, "zzz", f" {gold}. ")]
    rollouts = scored(replies, env, rewards={"accuracy": 1, "majority": 2}, rollout={"invalid_penalty": 0})
    assert [each.reward for each in rollouts] == [3, 0, 3]


def test_reasoning_that_the_chat_template_opens_is_no_fault_of_format():
    replies = ["<think>x</think><answer>1</answer>"]
    settings = {"rewards": {"format": 1}, "chat": {"reasoning": False}}
    assert [scored(replies, opened=opened, **settings)[0].reward for opened in (True, False)] == [1, -1]


def test_a_rollout_without_a_grade_is_left_out():
    def answer(prompt):
        return "No idea." if "riddle" in prompt else f"{label_in(prompt)}: 2"

    replies = [f"<think>{each}</think><answer>1</answer>" for each in ("plain", "riddle", "plain")]
    with chat_server(answer) as (url, requests):
        first, second, third = scored(replies, rewards={"judge": 1, "judge_model": "big", "judge_url": url})
    assert (first.reward, third.reward) == (0.5, 0.5) and "judge gave no grade" in second.error
    assert len(requests) == 5  # three trials, and each reasoning once


def test_avatar_finds_hard_tasks_by_accuracy():
    def group(name, successes, reward):
        made = make_group(name, [(each, 0, [2]) for each in successes])
        for rollout in made.trajectories:
            rollout.steps[-1].reward = reward
        return made

    avatar = started("avatar", {"hint_visits": 1, "retry_share": 1.0}, rewards={"format": 1, "majority": 1})
    avatar.after_update(
        [group("agrees on a wrong answer", [False] * 2, 2), group("untidy", [True, False], 0)]
    )
    *_, retried = avatar.choose_tasks([Task("fresh", 0)])
    assert retried == Task("agrees on a wrong answer", 0, "hint of agrees on a wrong answer")


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return save_policy(tiny_policy(num_hidden_layers=1), tmp_path_factory.mktemp("tiny"))


def small_run(algorithm, model, /, **settings):
    small = {
        "env": MATH,
        "model": model,
        "updates": 2,
        "chat": {"template": "compact", "reasoning": True},
        "sampling": {"max_new_tokens": 4},
        "rollout": {"tasks": 2, "group_size": 3},
    }
    return small_config(algorithm, small, settings)


@pytest.fixture
def thinking(monkeypatch):
    """Random weights write no tags, so their words are read as reasoning, followed by a number."""

    def decode(self, ids):
        return f"<think>So {sum(ids) % 9} + {sum(ids) % 7}</think>{sum(ids) % 40}" if ids else ""

    monkeypatch.setattr("trainers.modeling.encoding.Encoder._decode_uncached", decode)


@pytest.mark.parametrize("algorithm", [name for name in ALGORITHMS if name != "sft"])
def test_every_algorithm_learns_from_the_mix(algorithm, tiny, tmp_path, thinking):
    options = {"sdpo": {"grpo_share": 0.5}, "distill": {"grpo_share": 0.5, "teacher": tiny}}
    settings = {"algorithm": options, "rewards": ALL_PARTS, "rollout": {"invalid_penalty": 0}}
    train(small_run(algorithm, tiny, **settings), tmp_path, quiet=True)
    rows = metrics_of(tmp_path)
    files = sorted((tmp_path / "trajectories").iterdir())
    played = [[each for group in read_groups(file) for each in group.trajectories] for file in files]
    assert [row["completions"] for row in rows] == [len(played[0]), len(played[0]) + len(played[1])]
    for row in rows:
        assert row["reward"] == pytest.approx(sum(w * row[f"reward_{part}"] for part, w in ALL_PARTS.items()))
    assert any(row["grad_norm"] > 0 for row in rows)


def test_hinted_retries_count_as_completions(tiny, tmp_path, thinking):
    stuck = {"hint_visits": 1, "hint_accuracy": 1.0, "hint_kl": 9.0, "retry_share": 0.5}
    train(small_run("avatar", tiny, algorithm=stuck, rewards={"format": 1}), tmp_path, quiet=True)
    last = metrics_of(tmp_path)[-1]
    assert (last["hinted_groups"], last["completions"]) == (1, 12) and last["replayed_rollouts"]


def test_a_judge_that_dies_stops_the_run_and_its_key_is_not_stored(tiny, tmp_path, thinking, monkeypatch):
    monkeypatch.setenv(KEY_VARIABLE, "hush-hush")

    def answer(prompt):
        return 500 if (tmp_path / "trajectories").exists() else f"{label_in(prompt)}: {len(prompt) % 5}"

    with chat_server(answer) as (url, requests), pytest.raises(TrainingStopped, match="HTTP 500"):
        rewards = {"judge": 1, "judge_model": "big", "judge_url": url, "judge_retries": 0}
        train(small_run("grpo", tiny, rewards=rewards), tmp_path, quiet=True)
    assert len(metrics_of(tmp_path)) == 1 and requests[0].key == "Bearer hush-hush"
    assert not any(b"hush" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


def test_a_judge_with_no_credit_stops_the_run_whatever_the_error_rate():
    def answer(prompt):
        return 402 if "Costly" in prompt else f"{label_in(prompt)}: 4"

    with chat_server(answer) as (url, requests), pytest.raises(TrainingStopped, match="no credit"):
        rewards = {"judge": 1, "judge_model": "big", "judge_url": url, "judge_requests": 1}
        scored([f"<think>Costly {n}</think><answer>1</answer>" for n in range(5)], rewards=rewards)
    assert len(requests) == 3 + 1  # the trials, and the first case


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"rewards": {"format": -1}}, "rewards.format cannot be -1"),
        ({"rewards": {"acuracy": 1}}, "Did you mean 'rewards.accuracy'"),
        ({"rewards": {"judge": 1}, "chat": {"reasoning": False}}, "needs chat.reasoning"),
        ({"rewards": {"judge_url": "http://127.0.0.1:1/v1"}}, "the name of its model"),
        ({"rewards": {"judge_url": "localhost:1"}}, "must be like"),
        ({"rewards": {"judge_url": "http://me:hush@127.0.0.1:1"}}, "cannot have a password"),
        ({"rewards": {"judge": 1, "judge_model": "./missing"}}, "judge_model: There is no model folder"),
        ({"rewards": {"judge": 1}, "env": SEARCH}, "needs worked solutions"),
        ({"rewards": {"majority": 1}, "env": HOUSEHOLD}, "is for questions"),
    ],
)
def test_rewards_that_cannot_work_are_refused(settings, cause, tiny, tmp_path):
    with pytest.raises(InputError, match=cause):
        train(small_run("grpo", tiny, **settings), tmp_path / "run", quiet=True)
    assert not (tmp_path / "run").exists()
