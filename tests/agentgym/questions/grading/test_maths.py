"""Verdicts on replies, and the processes that give them."""

import json
import multiprocessing
import os
import re
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentgym import EnvError
from agentgym.questions.grading import checkers
from agentgym.questions.grading.maths import Verdict, grade
from agentgym.questions.records import Question
from agentgym.questions.sets import load_questions

TOWER = "9^{9^{9^{9}}}"
PIECES = [r"\boxed{", "}", "{", "<answer>", "</answer>", "</think>", "#### ", "the answer is ", " or ", "$"]
PIECES += ["\\", r"\text{", "18", "0", "/", "e9", ".", ",", "\n", " ", "B", "%", "**", "\ud800", "\0", "-"]


def verdict(reply, gold):
    return grade(reply, Question("id", "text", (gold,)))


def altered(gold):
    """The answer with its last digit changed, or if it has none, another answer of its kind."""
    if digit := re.search(r"\d(?=\D*$)", re.sub(r"\}\^2$", "", gold)):
        return f"{gold[: digit.start()]}{int(digit[0]) % 9 + 1}{gold[digit.end() :]}"
    return r"\text{(A)}" if gold.startswith(r"\text") else f"2({gold})"


@pytest.fixture
def no_worker(monkeypatch):
    monkeypatch.setattr(checkers, "equivalent", lambda *texts: pytest.fail(f"a worker got {texts}"))


@pytest.mark.parametrize(
    "reply",
    [
        *("18", "018", "18.0", "18.", "+18", "$18", r"\$18.00", "$18$", "**18**", "1.8e1", "36/2", "x = 18"),
        *("18 eggs", r"18 \text{ eggs}", "18 dollars a day", "18%", "\uff11\uff18", r"\boxed 18"),
        *("<answer>18</answer>", r"<answer>So \boxed{18}.</answer>", r"9 or 10 hens lay $\boxed{18}$ eggs."),
        *("9 * 2 = 18\n#### 18", "The answer is 18.", "So the answer is $18 because 9 * 2.", "Answer: 18"),
        *("**Final Answer:** 18", "#### Step 1\nAdd.\nThe answer is:\n$$18$$", r"\boxed{18} \boxed{18.0}"),
        *(r"<think>\boxed{17}</think>18", r"\boxed{17}. Wait, that is wrong. \boxed{18}"),
    ],
)
def test_right_numbers_need_no_worker(no_worker, reply):
    assert verdict(reply, "18").correct


@pytest.mark.parametrize(
    "reply",
    [
        *("17", "-18", "18.000001", "1 8", "9 9", "banana", "?!", "18 million", "not 18"),
        *("17 or 18", "18 or 17", r"18 \text{ or } 17", r"18 \text{ (or 17)}", r"18 \text{ maybe 17}"),
        *(r"\boxed{17} \boxed{18}", r"\boxed{17} or \boxed{18}", r"17 or $\boxed{18}$", r"\boxed{18}, or 17"),
        *("<answer>17</answer><answer>18</answer>", "#### 17\n#### 18", "\\boxed{18}\n#### 17"),
        *("The answer is 17 or 18.", "The answer is 18. Or maybe 17.", "The answer is 17. The answer is 18."),
    ],
)
def test_wrong_and_hedged_numbers_need_no_worker(no_worker, reply):
    found = verdict(reply, "18")
    assert found.answer and not found.correct


@pytest.mark.parametrize(
    "reply", ["", " ", "<answer></answer>", r"<think>\boxed{18}", "I have seen 18 of them"]
)
def test_no_answer(no_worker, reply):
    assert verdict(reply, "18") == Verdict(False, "", False)


@pytest.mark.parametrize(
    ("gold", "right", "wrong"),
    [
        ("27.0", "27", "270"),
        ("025", "25", "21"),
        ("1,250", "1 250", "1.250"),
        ("18", r"2 \cdot 3^2", "17, 18"),
        (r"\frac{1}{3}", "0.333333", "0.33"),
        (r"\frac43", r"1\frac{1}{3}", "3/4"),
        (r"\left( 3, \frac{\pi}{2} \right)", "(3, π/2)", r"(\frac{\pi}{2}, 3)"),
        ("1,-2", "-2 or 1", "1 or -2 or 3"),
        ("1,-2", r"\boxed{-2} and \boxed{1}", "1"),
        (r"3 \pm \sqrt{2}", "3+sqrt(2), 3-sqrt(2)", r"3+\sqrt2"),
        ("(a+5)(b+2)", "ab + 2a + 5b + 10", "ab + 10"),
        ("(3,4]", r"\left(3, 4\right]", "[3,4]"),
        ("x=5", "5", "y=5"),
        (r"90^\circ", "90 degrees", "9"),
        (r"\text{Evelyn}", "evelyn", "Eve"),
        (r"\text{(C)}", "C", "Cannot tell"),
        ("52_8", "52_{8}", "52_9"),
        ("3t", "t + 2t", "3"),
        ("x^2+1", "1 + x**2", "x**2"),
        (r"2\pi", "2 pi", "2"),
        (r"\frac{9}{5}", "1 4/5", "14/5"),
        (r"\cot x", r"\frac{\cos x}{\sin x}", r"\tan x"),
        (r"(2,\infty)", "x > 2", r"x \ge 2"),
        (".0000672", r"6.72 \times 10^{-5}", r"6.7 \times 10^{-5}"),
        ("18", "Final Answer: The final answer is $18$. I hope it is correct.", "18}+{1"),
        ("*", "*", ""),
    ],
)
def test_equivalent_forms(gold, right, wrong):
    assert verdict(right, gold).correct
    assert not verdict(wrong, gold).correct


def test_multiple_choice(no_worker):
    question = Question("id", "text", ("C",), options=("1", "2", "3"))
    assert grade("3", question) == Verdict(True, "C", False)
    assert grade("(A)", question) == Verdict(False, "A", False)
    assert grade("Cannot tell", question) == Verdict(False, "", False)


@pytest.mark.parametrize(("name", "count"), [("gsm8k", 1319), ("math500", 500)])
def test_every_real_gold_is_right_and_every_altered_one_wrong(shared_data, name, count):
    path = shared_data / "math" / name / "test.jsonl"
    questions = load_questions(path, None, "math").questions.values()
    assert len(questions) == count
    missed, accepted = [], []
    for question, row in zip(questions, map(json.loads, path.read_bytes().splitlines()), strict=True):
        gold, worked = question.answers[0], row.get("solution", row["answer"])
        missed += [it for it in (gold, rf"So $\boxed{{{gold}}}$.", worked) if not grade(it, question).correct]
        accepted += [gold] if grade(altered(gold), question).correct else []
    assert (missed, accepted) == ([], [])


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=12).map("".join))
def test_no_reply_raises(reply):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(checkers, "equivalent", lambda gold, answer: False)
        for question in (Question("", "", ("18",)), Question("", "", ("B",), options=("x", "y"))):
            assert isinstance(grade(reply, question).answer, str)


def test_long_repetitive_replies_are_quick(monkeypatch):
    monkeypatch.setattr(checkers, "equivalent", lambda gold, answer: False)
    for piece in PIECES:
        started = time.process_time()
        for reply in (piece * 20_000, "answer is 1" + piece * 900):
            verdict(reply, "18")
            grade(reply, Question("", "", ("B",), options=("x", "y")))
        assert time.process_time() - started < 1, piece


def test_a_reply_is_never_run_as_python(tmp_path):
    code = f"open('{tmp_path}/ran','w')"
    for reply in (code, rf"\text{{{code}}}+1", rf"\begin{{pmatrix}}{code}\end{{pmatrix}}"):
        assert not checkers.equivalent("x+1", reply)
    assert not (tmp_path / "ran").exists()


def test_an_overrun_scores_nothing_and_threads_agree(monkeypatch):
    monkeypatch.setattr(checkers, "DEADLINE_SECONDS", 1.0)  # less than a worker takes to start
    with ThreadPoolExecutor(4) as threads:
        tower, *others = threads.map(lambda reply: verdict(reply, "2"), [TOWER, *[r"\sqrt{4}", "1+2"] * 4])
    assert tower == Verdict(False, TOWER, True)
    assert [(it.correct, it.timed_out) for it in others] == [(True, False), (False, False)] * 4


def test_a_killed_worker_is_replaced():
    assert verdict("1+1", "2").correct
    _, idle = checkers._pools[os.getpid()]
    for worker in idle:
        worker.process.kill()
    assert verdict("1+1", "2") == Verdict(True, "1+1", False)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_daemonic_fork_starts_its_own_worker():
    assert verdict("1+1", "2").correct
    context = multiprocessing.get_context("fork")
    child = context.Process(target=lambda: sys.exit(not verdict("1+2", "3").correct), daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0
    assert verdict("1+1", "2").correct


def test_a_busy_worker_ends_without_its_parent():
    worker = checkers._new_worker()
    worker.send([0.1, ["2", TOWER]])  # a request that nobody here is timing
    assert worker.process.wait(60) == 1
    assert worker.process.stdout.read() == b""


@pytest.mark.parametrize(
    ("owner", "name", "value"),
    [(sys, "executable", "/no/such/python"), (checkers, "PROGRAM", "no_such_module")],
)
def test_a_worker_that_cannot_start_is_an_env_error(monkeypatch, owner, name, value):
    monkeypatch.setattr(checkers, "_pools", {})
    monkeypatch.setattr(owner, name, value)
    with pytest.raises(EnvError, match=r"(?s)Cannot start a process for math-verify.*no.such"):
        verdict("1+1", "2")
