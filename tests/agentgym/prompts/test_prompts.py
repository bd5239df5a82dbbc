import copy
import functools
import json
import sqlite3
from contextlib import closing

import gymnasium as gym
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from gymnasium.utils.env_checker import check_env
from prompt_kit import ROWS, asks, price, right_total, shop

from agentgym import EnvError, InputError
from agentgym.common.tool_calls import find_calls, write_call


def play(env, *actions, task="0"):
    env.reset(options={"task_id": task})
    return [env.step(action) for action in actions][-1]


def reward_of(reward, reply="7", prompt="Say 7.", **columns):
    return play(shop(data=[{"prompt": prompt, **columns}], reward=reward, tools=()), reply)[1]


def test_calls_bring_results_and_the_final_reply_is_rewarded():
    env = shop()
    first, info = env.reset(options={"task_id": "0"})
    assert first["task"] == first["text"] == "What do jam and tea cost?" and not info["success"]
    seen, reward, terminated, truncated, info = env.step("Let me look. " + asks("jam", "tea"))
    assert [message["content"] for message in seen["messages"]] == ["8", "3"]
    assert (reward, terminated, truncated, info["valid"], info["tool_calls"]) == (0, False, False, True, 2)
    twin = copy.deepcopy(env)
    assert env.step("11")[1:4] == (1.0, True, False) and twin.step("12")[1:4] == (0.0, True, False)
    assert twin.step("11")[1] == 0.0  # no second try


def test_it_keeps_gymnasiums_contract():
    check_env(shop().unwrapped, skip_render_check=True)


def test_running_out_of_steps_truncates_without_a_reward():
    _, reward, terminated, truncated, info = play(
        shop(max_steps=2, reward=lambda: 1), asks("tea"), asks("jam")
    )
    assert (reward, terminated, truncated, info["success"]) == (0, False, True, False)


@pytest.mark.parametrize(
    ("action", "shown", "valid"),
    [
        (asks("gold"), "KeyError: 'gold'", True),
        (write_call("prize", {}), "Did you mean 'price'", False),
        (write_call("price", {}), "item: Field required", False),
        (write_call("price", {"item": "tea", "size": 1}), "size", False),
        (write_call("price", ["tea"]), "not a JSON object", False),
        ('<tool_call>{"name": "price", "arguments": {"item": </tool_call>', "not valid JSON", False),
        ('<tool_call>{"name": "pri', "not valid JSON", False),
        ("<tool_call>" + "[" * 100_000, "not valid JSON", False),
    ],
    ids=range(8),
)
def test_a_failed_call_is_shown_to_the_agent(action, shown, valid):
    seen, _, terminated, _, info = play(shop(), action)
    assert shown in seen["text"] and not terminated and (info["valid"], info["tool_errors"]) == (valid, 1)


def test_a_tool_can_report_that_its_machinery_failed():
    def dead():
        raise EnvError("the index is down")

    with pytest.raises(EnvError, match="index is down"):
        play(shop(tools=[dead]), write_call("dead", {}))


@pytest.mark.parametrize(
    "reply",
    [
        '<tool_call>\n{"name": "f", "arguments": {"x": "a"}}\n</tool_call>',
        '<tool_call>{"name": "f", "arguments": "{\\"x\\": \\"a\\"}"}',
        '<tool_call>```json\n{"name": "f", "arguments": {"x": "a"}}\n```</tool_call>',
        '<|python_tag|>{"name": "f", "parameters": {"x": "a"}}',
        '[TOOL_CALLS][{"name": "f", "arguments": {"x": "a"}}]',
        '[TOOL_CALLS]f[ARGS]{"x": "a"}',
        "<tool_call>\n<function=f>\n<parameter=x>\na\n</parameter>\n</function>\n</tool_call>",
        "<tool_call>f\n<arg_key>x</arg_key>\n<arg_value>a</arg_value>\n</tool_call>",
        f"<think>{write_call('g', {})}</think>{write_call('f', {'x': 'a'})}",
        f"{write_call('g', {})}</think>{write_call('f', {'x': 'a'})}",
    ],
)
def test_each_familys_call_is_read(reply):
    assert [(call.name, call.arguments, call.error) for call in find_calls(reply, ["f"])] == [
        ("f", {"x": "a"}, "")
    ]


def test_text_that_only_looks_like_a_call_is_not_one():
    assert not find_calls('{"name": "Ada", "parameters": {}}', ["f"])
    assert not find_calls(f"<think>{write_call('f', {})}", ["f"])
    (call,) = find_calls(write_call("f", {"x": "</tool_call><tool_call><think></think>"}))
    assert call.arguments == {"x": "</tool_call><tool_call><think></think>"}


def test_a_tools_schema_comes_from_its_signature_and_docstring():
    (tool,) = shop().metadata["tools"]
    properties = {"item": {"type": "string", "description": "What is for sale."}}
    parameters = {"type": "object", "properties": properties, "required": ["item"]}
    assert tool["function"] == {"name": "price", "description": "Look up a price.", "parameters": parameters}


def test_arguments_get_the_tools_types_and_a_partials_stay_fixed():
    async def total(values: list[int], json: int = 2, *, secret: int):
        return {"sum": sum(values) * json + secret}

    env = shop(tools=functools.partial(total, secret=1))
    assert play(env, write_call("total", {"values": "[1, 2]"}))[0]["text"] == '{"sum": 7}'
    assert play(env, write_call("total", {"values": [4], "json": "3"}))[0]["text"] == '{"sum": 13}'
    assert not play(env, write_call("total", {"values": [], "secret": 9}))[4]["valid"]


def test_a_class_of_tools_is_new_in_each_episode():
    class Counter:
        def reset(self, start):
            self.value = start
            return " Go."

        def add(self, step: int):
            self.value += step
            return self.value

    def reward(environments, completions):
        return [counter.value for counter in environments]

    env = shop(data=[{"prompt": "Count.", "start": 5}], tools=Counter, reward=reward)
    assert env.reset()[0]["task"] == "Count. Go."
    assert [play(env, write_call("add", {"step": 2}), "done")[1] for _ in range(2)] == [7, 7]


def test_a_reward_function_gets_what_it_asks_for():
    def reward(messages, items, **others):
        assert [message["role"] for message in messages] == ["user", "assistant", "tool", "assistant"]
        assert messages[1]["tool_calls"][0]["function"] == {"name": "price", "arguments": {"item": "jam"}}
        assert others == {"reply": "8", "prompt": ROWS[0]["prompt"]}
        return len([items.pop() for _ in range(2)]) / 8

    env = shop(reward=reward)
    assert [play(env, asks("jam"), "8")[1] for _ in range(2)] == [0.25, 0.25]  # the row is unchanged


def test_trls_own_reward_functions_work_unchanged():
    rewards = pytest.importorskip("trl.rewards")
    chat = [{"role": "user", "content": "A third?"}]
    both = [rewards.accuracy_reward, rewards.think_format_reward]
    assert reward_of(both, r"<think>hm</think>\boxed{\frac{1}{3}}", chat, solution=r"$\frac{1}{3}$") == 2
    assert reward_of(both, r"\boxed{\frac{1}{2}}", chat, solution=r"$\frac{1}{3}$") == 0
    env = shop(reward=rewards.get_soft_overlong_punishment(10, 4), tools=())
    with pytest.raises(EnvError, match="local model"):
        play(env, "x")
    env.reset()
    env.unwrapped.note_sample(range(8), 0)
    assert env.step("x")[1] == -0.5


def test_trls_kind_gets_text_for_a_text_prompt_and_may_not_apply():
    def echo(prompts, completions, gold, log_metric, **others):
        log_metric("size", len(completions[0]))
        return [float(prompts == ["Say 7."] and completions == gold) / 2]

    def never(completions):
        return [None]

    env = shop(data=[{"prompt": "Say 7.", "gold": "seven"}], reward=[never, echo], tools=(), success_at=0.5)
    _, reward, _, _, info = play(env, "seven")
    assert (reward, info["success"], info["size"], info["reward_echo"]) == (0.5, True, 5, 0.5)
    with pytest.raises(EnvError, match="returned None"):
        reward_of(never)


def test_a_bonus_does_not_make_a_success():
    assert not play(shop(reward=[right_total, lambda: 5]), "wrong")[4]["success"]
    assert not play(shop(reward=lambda: 0.9), "any")[4]["success"]


@pytest.mark.parametrize(
    "reward",
    [
        lambda reply: 1 / 0,
        lambda reply: None,
        lambda reply: "1",
        lambda reply: float("nan"),
        lambda reply: [1.0],
        lambda reply: exit(0),
        lambda completions: 1.0,
        lambda completions: [1.0, 0.0],
    ],
)
def test_a_failing_reward_function_is_an_error_and_never_a_reward(reward):
    with pytest.raises(EnvError, match="reward function <lambda>"):
        reward_of(reward)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"data": None}, "needs data"),
        ({"reward": None}, "needs data"),
        ({"data": []}, "no rows"),
        ({"data": [{"question": "x"}]}, r"data\[0\]: there is no `prompt`. The columns are: question"),
        ({"data": ["x"]}, "a row is a dict"),
        ({"data": iter(ROWS)}, "list of dicts"),
        ({"data": [{"prompt": " "}]}, "some text"),
        ({"data": [{"prompt": [{"role": "human", "content": "x"}]}]}, "role 'human'"),
        ({"data": [{"prompt": "a", "split": "test"}, {"prompt": "b"}]}, r"data\[1\].*split"),
        ({"data": "missing.jsonl"}, "missing.jsonl"),
        ({"reward": lambda reply, item: 0}, "Did you mean 'items'"),
        ({"reward": "right_total"}, "module:name"),
        ({"tools": [lambda: 1]}, "needs a name"),
        ({"tools": [price, price]}, "Two tools"),
    ],
)
def test_bad_arguments_are_named_at_once(changes, cause):
    with pytest.raises(InputError, match=cause):
        shop(**changes)


def test_files_keep_their_numbers_lists_and_messages(tmp_path):
    chat = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Héllo"}]
    rows = [{"id": 7, "prompt": chat, "groundTruth": 2.5, "counts": [1, 2]}]
    (tmp_path / "a.jsonl").write_text("\ufeff" + json.dumps(rows[0]) + "\r\n")
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "a.parquet")

    def reward(groundTruth, counts):
        return groundTruth + sum(counts)

    envs = [shop(data=data, reward=reward) for data in (rows, tmp_path / "a.jsonl", tmp_path / "a.parquet")]
    for env in envs:
        assert env.unwrapped.task_ids == ["7"] and list(env.reset()[0]["messages"]) == chat
        assert env.step("x")[1] == 5.5


def test_splits_come_from_a_column_a_folder_or_a_hash(tmp_path):
    rows = [{"prompt": f"Task {number}"} for number in range(200)]
    for name, part in (("train", rows[:5]), ("test", rows[5:7])):
        (tmp_path / f"{name}.jsonl").write_text("\n".join(map(json.dumps, part)))

    def tasks(data, split):
        env = shop(data=data, split=split, reward=lambda: 0)
        return {env.reset(options={"task_id": task})[0]["task"] for task in env.unwrapped.task_ids}

    for data in (tmp_path, {"train": rows[:5], "test": rows[5:7]}):
        assert tasks(data, "test") == {"Task 5", "Task 6"} and len(tasks(data, None)) == 7
        assert shop(data=data, reward=lambda: 0).metadata["splits"]["train"] == "train"
    hashed = [tasks(rows, split) for split in ("train", "valid", "test")]
    assert sum(map(len, hashed)) == len(set.union(*hashed)) == 200 and len(hashed[0]) > 140


def test_rows_that_change_are_read_again():
    rows = [{"prompt": "one"}]
    before = shop(data=rows, reward=lambda: 0).unwrapped
    rows[0]["prompt"] = "two"
    after = shop(data=rows, reward=lambda: 0).unwrapped
    assert (before.reset()[0]["task"], after.reset()[0]["task"]) == ("one", "two")
    assert before.data_hash() != after.data_hash()


def test_the_completion_column_is_the_expert_and_a_mistake_skips_none_of_it():
    env = shop(data=[{**ROWS[0], "completion": [asks("jam"), asks("tea"), "11"]}]).unwrapped
    env.reset()
    env.step(asks("oats"))
    played = []
    for _ in range(3):
        played.append(env.expert_action())
        reward = env.step(played[-1])[1]
    assert played == [asks("jam"), asks("tea"), "11"] and reward == 1
    assert not shop().has_wrapper_attr("expert_action")


def test_a_row_with_no_completion_gives_nothing_to_imitate():
    env = shop(data=[{**ROWS[0], "completion": "11"}, ROWS[0]]).unwrapped
    valid = []
    for task in env.task_ids:
        env.reset(options={"task_id": task})
        valid.append(env.step(env.expert_action())[4]["valid"])
    assert valid == [True, False]
    assert env.check_data()[0].startswith("There is no `completion` in 1 of the rows")
    assert shop().unwrapped.check_data() == []


def test_a_tool_on_the_wrong_thread_is_an_error_and_not_the_agents_mistake():
    with closing(sqlite3.connect(":memory:")) as database:

        async def count() -> int:
            return database.execute("SELECT 1").fetchone()[0]

        with pytest.raises(EnvError, match="count ran on another thread"):
            play(shop(tools=[count]), write_call("count", {}))


def test_functions_are_found_by_their_paths():
    env = gym.make(
        "agentgym/Prompts-v0", data=ROWS, reward="prompt_kit:right_total", tools="prompt_kit:price"
    )
    assert play(env, asks("jam"))[0]["text"] == "8" and play(env, "11")[1] == 1
