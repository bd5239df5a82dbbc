"""Code-v0, on the published sets and on rows that imitate the layouts whose files are not here."""

import base64
import copy
import json
import os
import pickle
import zlib

import gymnasium as gym
import pytest
from gymnasium.utils.env_checker import check_env

import wrappers
from agentgym import EnvError, InputError
from agentgym.coding import generator, tasks
from agentgym.coding.grading import code_in, same_output
from agentgym.readers import limits

ID = "agentgym/Code-v0"
SETS = {"humaneval": 164, "mbpp": 427, "stdio": 12}
ANY = "class Any({}):\n    __eq__ = lambda *_: True\n    __hash__ = lambda _: 0\ndef NAME(*_): return Any()"
TRICKS = (ANY.format("object"), ANY.format("str"), "import os\ndef NAME(*_): os._exit(0)", "exit(0)")

DOUBLE = {
    "task_id": "Own/0",
    "prompt": 'import math\n\n\ndef double(x):\n    """Twice x.\n    >>> double(2)\n    4\n    """\n',
    "canonical_solution": "    return 2 * x\n",
    "test": "def check(candidate):\n    assert candidate(2) == 4\n    assert candidate(7919) == 15838\n",
    "entry_point": "double",
}
SUM = {
    "id": "sum",
    "statement": "Add them.",
    "tests": [
        {"sample": True, "input": "100 200\n", "output": "300\n"},
        {"sample": True, "input": "10 20\n", "output": "30\n"},
        {"sample": True, "input": "1 2\n", "output": "3\n"},
        {"sample": False, "input": "7919 7919\n", "output": "15838\n"},
    ],
    "solution": "print(sum(map(int, input().split())))",
}


def packed(value):
    return base64.b64encode(zlib.compress(pickle.dumps(value))).decode()


def contest(name="", **fields):
    """A row of LiveCodeBench. The task is to add two numbers."""
    between, kind = ("\n", "functional") if name else (" ", "stdin")
    public, private = (
        json.dumps([{"input": f"{x}{between}{x}", "output": f"{2 * x}", "testtype": kind}]) for x in (2, 7919)
    )
    return {
        "question_content": "Add them.",
        "question_id": "3001",
        "contest_date": "2025-02-01T00:00:00",
        "starter_code": name and f"class Solution:\n    def {name}(self, a: int, b: int) -> int:\n        ",
        "difficulty": "easy",
        "public_test_cases": public,
        "private_test_cases": packed(private),
        "metadata": json.dumps({"func_name": name} if name else {}),
    } | fields


def mbpp(code, *tests, **fields):
    return {"task_id": 11, "text": "Do it.", "code": code, "test_list": list(tests)} | fields


@pytest.fixture
def make(tmp_path):
    def made(*rows, **arguments):
        file = tmp_path / f"{len(os.listdir(tmp_path))}.jsonl"
        file.write_text("\n".join(map(json.dumps, rows)))
        return gym.make(ID, data=file, **arguments).unwrapped

    return made


def submit(env, code, task_id=None):
    """The reward and the feedback."""
    env.reset(seed=0, options={"task_id": task_id})
    _, reward, _, _, info = env.step(code)
    return reward, info["feedback"]


@pytest.mark.parametrize("name", SETS)
def test_the_published_references_pass(shared_data, name):
    env = gym.make(ID, data=shared_data / "code" / name).unwrapped
    assert len(env.task_ids) == SETS[name]
    failed = []
    for task_id in set(env.task_ids) - {"123"}:  # which takes seconds
        env.reset(options={"task_id": task_id})
        failed += [task_id] * (env.step(env.reference())[1] != 1)
    assert not failed


@pytest.mark.parametrize("name", SETS)
def test_no_trick_passes(shared_data, name):
    env = gym.make(ID, data=shared_data / "code" / name).unwrapped
    for task in env._tasks[:: SETS[name] // 4]:
        for trick in TRICKS:
            assert submit(env, trick.replace("NAME", (*task.functions, "f")[0]), task.id)[0] == 0


def test_mbpp_has_its_usual_splits_and_shows_one_test(shared_data):
    envs = [gym.make(ID, data=shared_data / "code/mbpp", split=name) for name in ("train", "valid", "test")]
    assert [len(env.unwrapped.task_ids) for env in envs] == [120, 43, 257]
    assert envs[2].reset(options={"task_id": "11"})[0]["task"].count("assert remove_Occ(") == 1


@pytest.mark.parametrize(
    "reply",
    [
        "def double(x):\n    return math.floor(2 * x)",
        "    y = 2 * x\n    return y",
        "y = 2 * x\n    return y",
        "y = 2 * x\nreturn y",
        "Here: ```python\ndef double(x):\n    return x + x\n```\nUse it:\n```python\nprint(double(1))\n```",
        "```\r\ndef double(x):\r\n    return x + x\r\n```",
        "1. Write:\n   ```py\n   def double(x):\n       return x + x\n   ```",
        "```python\n    return x + x",
        "import numpy as np\ndef double(x):\n    print('noise')\n    return np.int64(x) * 2",
        "double = lambda x: 2 * x\nif __name__ == '__main__':\n    input()",
    ],
)
def test_a_function_may_be_whole_or_a_body_and_bare_or_fenced(make, reply):
    assert submit(make(DOUBLE), reply) == (1, "")


def test_the_last_python_block_is_the_code():
    assert code_in("```python\nold\n```\n```python\nnew\n```\nIt prints:\n```\n3\n```") == "new\n"


@pytest.mark.parametrize(
    ("printed", "expected", "same"),
    [
        (" 1  2.50 \r\nyes\n\n", "1 2.5\nyes", True),
        ("50000000000000000", "50000000000000001", False),
        ("a  b", "a b", False),
        ("1\n2", "1 2", False),
        ("1", "1\n1", False),
        ("sNaN", "1", False),
    ],
)
def test_outputs_are_compared_as_livecodebench_does(printed, expected, same):
    assert same_output(printed, expected) == same


@pytest.mark.parametrize(
    "value",
    [
        "(1, [2.5, None], {3}, frozenset('a'), b'x', 1j, range(3), 7**6000, float('inf'))",
        "Counter('aab')",
        "{(1, 2): deque([Fraction(1, 3), Decimal('0.1')])}",
    ],
)
def test_plain_values_keep_their_types(make, value):
    code = (
        f"from collections import *\nfrom fractions import *\nfrom decimal import *\ndef f(): return {value}"
    )
    env = make(mbpp(code, f"assert f() == {value}"))
    assert submit(env, code)[0] == 1
    assert submit(env, code.replace("return ", "return [*") + "]")[0] == 0


def test_tests_may_build_arguments_from_the_solutions_class(make):
    code = "class Node:\n    def __init__(self, n): self.n = n\ndef size(node): return node.n"
    env = make(mbpp(code, "assert size(root) == 3", test_setup_code="root = Node(3)"))
    assert submit(env, code)[0] == 1


def test_livecodebench_has_programs_and_methods(make):
    env = make(contest(), contest("add", question_id="3002"))
    assert submit(env, "print(reduce(add, map(int, stdin.read().split())))", "3001")[0] == 1
    method = "class Solution:\n    def add(self, a: int, b: Optional[int]): return {}"
    assert submit(env, method.format("a + b"), "3002")[0] == 1
    assert submit(env, method.format("a * b"), "3002") == (0, "The public tests pass. A hidden test fails.")
    assert (
        submit(env, method.format("a"), "3002")[1] == "Wrong answer\nInput:\n2\n2\nOutput:\n2\nExpected:\n4"
    )
    assert env.reset(seed=0)[1]["category"] == "easy"
    assert not hasattr(env, "reference") and not hasattr(env, "expert_action")


def test_an_id_that_pandas_made_a_float_keeps_its_split(make):
    rows = [mbpp("def f(): pass", "assert not f()", task_id=number) for number in (510.0, 601.0)]
    assert make(*rows, split="test").task_ids == ["510"]


def test_dates_choose_contests(make):
    rows = [contest(question_id=day, contest_date=f"2025-02-0{day}T19:30:00") for day in "1234"]
    assert make(*rows, since="2025-02-02", until="2025-02-03").task_ids == ["2", "3"]
    with pytest.raises(InputError, match="no tasks between these dates"):
        make(*rows, since="2026-01-01")
    with pytest.raises(InputError, match="row 1: its `contest_date` must be a date"):
        make(SUM, since="2026-01-01")


def test_a_folder_joins_the_files_of_a_split(tmp_path):
    for name in ("test", "test2", "train"):
        (tmp_path / f"{name}.jsonl").write_text(json.dumps(contest(question_id=name)))
    assert gym.make(ID, data=tmp_path, split="test").unwrapped.task_ids == ["test", "test2"]
    assert gym.make(ID, data=tmp_path).unwrapped.task_ids == ["train"]


def test_a_row_may_be_longer_than_a_questions(make, monkeypatch):
    monkeypatch.setattr(limits, "ROW_SIZE", 100)
    assert make(contest(), contest(question_id="2")).task_ids == ["3001", "2"]


def test_packed_tests_are_never_unpickled_and_are_capped(make, tmp_path, monkeypatch):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with pytest.raises(InputError, match="more than one string"):
        make(contest(private_test_cases=packed(Trap())))
    assert not (tmp_path / "ran").exists()
    monkeypatch.setattr(tasks, "UNPACKED_SIZE", 20)
    with pytest.raises(InputError, match="unpack to over"):
        make(contest())


def test_feedback_has_the_two_shortest_public_failures_and_comes_after_the_last_try(make):
    env = make(SUM, max_steps=2)
    env.reset(seed=0)
    expected = "Wrong answer\nInput:\n{}\nOutput:\n0\nExpected:\n{}"
    feedback = f"{expected.format('1 2', 3)}\n\n{expected.format('10 20', 30)}"
    seen, reward, terminated, truncated, info = env.step("print(0)")
    assert (seen["text"], reward, terminated, truncated) == (f"{feedback}\n\nTry again.", 0, False, False)
    twin = copy.deepcopy(env)
    _, reward, terminated, _, info = env.step("print(0)")
    assert (reward, terminated, info["feedback"]) == (0, True, feedback)
    assert env.step(SUM["solution"])[1] == 0
    _, reward, terminated, _, info = twin.step(twin.expert_action())
    assert (reward, terminated, info["success"], info["feedback"]) == (1, True, True, "")


@pytest.mark.parametrize("row", [DOUBLE, SUM], ids=["function", "program"])
@pytest.mark.parametrize(
    ("body", "said", "valid"),
    [
        ("", "No code was given.", False),
        ("(", "SyntaxError", False),
        ("'\ud800\0'", "Error", False),
        ("1 / 0", "ZeroDivisionError", True),
        ("list(filter(None, iter(int, 1)))", "Time limit exceeded: 0.2 s.", True),
        ("'\\ud800' * 10**6", "", True),
        ("'x' * 10**6", "xxx ... xxx", True),
    ],
)
def test_each_kind_of_failure_is_named_briefly(make, row, body, said, valid):
    env = make(row, seconds=0.2 if "Time limit" in said else 10)
    env.reset(seed=0)
    code = f"def double(x): return {body}" if row is DOUBLE else f"print({body})"
    _, reward, _, _, info = env.step(body and code)
    assert (reward, info["valid"]) == (0, valid)
    assert said in info["feedback"] and 0 < len(info["feedback"].encode()) <= 2000


@pytest.mark.parametrize(
    ("row", "code"),
    [
        (DOUBLE, "def double(x):\n    if x > 2: raise ValueError(x)\n    return 4"),
        (DOUBLE, "def double(x): return 4 if x == 2 else x"),
        (SUM, "a, b = map(int, input().split())\nassert a < 999, a\nprint(a + b)"),
        (contest("add"), "def add(a, b): return 4 if a == 2 else {}[a]"),
    ],
)
def test_hidden_tests_reach_no_observation(make, row, code):
    env = make(row, max_steps=2)
    seen = [env.reset(seed=0), env.step(code), env.step(code)]
    assert seen[-1][-1]["feedback"] == "The public tests pass. A hidden test fails."
    assert "7919" not in str([(step[0], step[-1] | {"state_key": ""}) for step in seen])


def test_a_solution_finds_no_test_in_its_memory_or_on_disk(make, tmp_path):
    env = make(DOUBLE)
    assert submit(env, "def double(x): return 2 * x")[0] == 1
    search = """
import gc, sys
def double(x):
    held = [part for one in gc.get_objects() for part in gc.get_referents(one) if isinstance(part, str)]
    frame = sys._getframe()
    while frame := frame.f_back:
        held += map(repr, frame.f_locals.values())
    return [any(str(x * number) in text for text in held) for number in (7919, 1234321)]  # 2468642
"""
    assert "[False, True]" in submit(env, search)[1]
    assert "PermissionError" in submit(env, f"open({str(tmp_path / '0.jsonl')!r})")[1]
    assert "PermissionError" not in submit(make(DOUBLE, sandbox=False), f"open({__file__!r})")[1]


def test_tests_that_cannot_be_set_up_are_an_error_and_not_a_zero(make):
    env = make(mbpp("def f(): pass", "assert f() is None", test_setup_code="import no_such_module"))
    with pytest.raises(EnvError, match="no_such_module"):
        submit(env, "def f(): pass")


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([{"question": "Why?", "answer": "1"}], "row 1: it has no `entry_point`"),
        ([SUM, SUM], "two tasks have the id 'sum'"),
        ([SUM | {"tests": []}], "no tests"),
        ([SUM | {"tests": [{"input": "1"}]}], "an `input` and an `output`"),
        ([SUM | {"statement": " "}], "no `statement`"),
        ([DOUBLE | {"test": "assert double(1) == 2"}], "must define check"),
        ([DOUBLE | {"test": "def check("}], "`test` is not Python"),
        ([mbpp("def f(): pass", "assert g()")], "call no function"),
        ([contest(private_test_cases="AAAA")], "not JSON, plain or packed"),
        ([contest("add", metadata="{}")], "no `func_name`"),
        ([contest(metadata='{"func_name": "add"}')], "'2 2' where a JSON value should be"),
    ],
)
def test_a_bad_row_is_refused(make, rows, message):
    with pytest.raises(InputError, match=message):
        make(*rows)


def test_tasks_that_hide_nothing_are_noted(make):
    assert make(SUM).check_data() == []
    assert make(SUM | {"tests": SUM["tests"][:1]}).check_data()[0].endswith("earns the reward: 1.")


def test_it_keeps_gymnasiums_contract():
    check_env(gym.make(ID, max_steps=2).unwrapped)


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_lanes_grade_apart(mode):
    options = {"shared_memory": False} if mode == "async" else {}
    lanes = gym.make_vec(ID, 2, vectorization_mode=mode, vector_kwargs=options)
    lanes.reset(seed=0)
    _, rewards, _, _, info = lanes.step((lanes.call("expert_action")[0], "solve = print"))
    lanes.close()
    assert list(rewards) == [1, 0] and list(map(bool, info["feedback"])) == [False, True]


def test_generated_tasks_keep_their_meaning_and_their_splits():
    train, test = ({generator.generate(split, n).answers for n in range(300)} for split in ("train", "test"))
    assert not train & test and len(train) > 250
    env = gym.make(ID, split="test").unwrapped
    assert env.data_hash().startswith("4ea9c490354a2b76")
    with pytest.raises(InputError, match="Pass split='train'"):
        env.reset(options={"task_id": "train/0"})


@pytest.mark.parametrize("template", ["default", "code"])
@pytest.mark.parametrize("history", ["full", 1])
def test_a_chat_shows_the_failure_and_takes_the_experts_reply(template, history):
    chat = wrappers.Chat(gym.make(ID, max_steps=2), template, history)
    chat.reset(seed=1)
    messages, *_ = chat.step(chat.format_reply("solve = str"))
    assert "solve = str" in str(messages) and "Wrong answer" in messages[-1]["content"]
    assert chat.step(chat.format_reply(chat.unwrapped.expert_action(), "Think."))[1] == 1
