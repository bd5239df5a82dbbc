import re

from agentgym.prompts import largest


def numbers_in(text):
    return [int(number) for number in re.findall(r"\d+", text)]


def test_only_the_largest_number_alone_is_rewarded():
    env = largest.make("test")
    for task_id in env.unwrapped.task_ids[:20]:
        observation, _ = env.reset(options={"task_id": task_id})
        *others, best = sorted(numbers_in(observation["task"]))
        assert env.unwrapped.reference() == str(best)
        for reply in (best, *others, f"{best}0", f"{best} {others[0]}"):
            env.reset(options={"task_id": task_id})
            assert env.step(str(reply))[1] == (reply == best)


def test_no_four_numbers_are_asked_twice_or_are_in_a_worked_example():
    rows = largest.rows()
    questions = [row["prompt"][-1] for row in rows] + rows[0]["prompt"][1:-1:2]
    assert len({frozenset(numbers_in(question["content"])) for question in questions}) == len(rows) + 3
    sizes = [len(largest.make(split).unwrapped.task_ids) for split in ("train", "valid", "test")]
    assert sizes == [4000, 200, 300]


def test_the_test_tasks_are_those_of_the_published_figures():
    assert largest.make("test").unwrapped.data_hash().startswith("7ccfecfac1d5f4a3")
