import csv
import gzip
import io
import json

import pytest

from agentgym import InputError
from trainers import compare, evaluate, evaluate_suite, write_report
from trainers.cli.main import main
from trainers.evaluation.scores import commonest_letter
from trainers.evaluation.suites import resolve_suite
from trainers.rollout.mix import MIX

MATH = "agentgym/Math-v0"


def always_b(messages):
    return "<answer>B</answer>"


@pytest.fixture(scope="module")
def science(shared_data):
    return shared_data / "science/sciknoweval"


@pytest.fixture(scope="module")
def physics(science, tmp_path_factory):
    out = tmp_path_factory.mktemp("physics") / "guess.json"
    return out, evaluate(env=MATH, env_args={"data": str(science / "physics")}, agent=always_b, out=out)


def quiz(path, golds):
    rows = [
        {"id": n, "question": f"Which, {n}?", "options": ["red", "green", "blue"], "answer": gold}
        for n, gold in enumerate(golds)
    ]
    path.write_text("\n".join(map(json.dumps, rows)))


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ([["C"], ["B"], ["C"], ["A"]], ("C", 0.5)),
        ([["D"], ["B"]], ("B", 0.5)),
        ([["A", "B"], ["B"], ["AC"], ["AC"], ["AC"]], ("B", 0.4)),  # either of two, and both of two
        ([["A"], []], ("A", 0.5)),
        ([["A"], [], []], None),
        ([["AC"]], None),
    ],
)
def test_the_commonest_letter_is_the_best_fixed_answer(keys, expected):
    found = commonest_letter(keys)
    assert (found and tuple(found.values())) == expected


def test_the_stated_score_is_what_answering_that_letter_really_earns(physics):
    _, result = physics
    assert result["commonest_letter"] == {"letter": "B", "success_rate": 33 / 80}
    assert result["success_rate"] == 33 / 80


def test_it_is_of_the_tasks_that_were_played_and_is_printed(science, tmp_path, capsys):
    out = tmp_path / "few.json"
    argv = ["eval", "--env", MATH, "--env-arg", f"data={science / 'chemistry'}", "--agent", "expert"]
    for extra in ([], ["--resume"]):
        assert main([*argv, "--limit", "10", "--out", str(out), *extra]) == 0
        result = json.loads(out.read_text())
        played = {row["task_id"] for row in result["episodes"]}
        with gzip.open(science / "chemistry/test.jsonl.gz") as file:
            golds = [row["answer"] for row in map(json.loads, file) if str(row["idx"]) in played]
        letter = max("ABCD", key=golds.count)
        said = f"always answering {letter} scores {golds.count(letter) / 10:.1%}"
        assert result["success_rate"] == 1 and said in " ".join(capsys.readouterr().out.split())


def test_other_questions_have_none():
    result = evaluate(env=MATH, agent="expert", limit=3)
    assert "commonest_letter" not in result and "right_letters" not in result["episodes"][0]


def test_a_mix_has_one_for_each_multiple_choice_member(tmp_path):
    quiz(tmp_path / "test.jsonl", "CACC")
    members = {"quiz": {"env": MATH, "data": str(tmp_path)}, "sums": {"env": MATH}}
    result = evaluate(env=MIX, env_args=members, agent="expert", limit=8)
    assert result["by_env"]["quiz"]["commonest_letter"] == {"letter": "C", "success_rate": 0.75}
    assert "commonest_letter" not in result["by_env"]["sums"]


def test_compare_and_the_report_show_it(physics, tmp_path, capsys):
    out, _ = physics
    assert compare(out).rows[0].commonest_letter == {"letter": "B", "success_rate": 33 / 80}
    note = "Always answering B scores 41.2% on the tasks of guess."
    for flags, shown in ([], "41.2% (B)"), (["--wide"], note), (["--format", "latex"], note):
        assert main(["compare", str(out), *flags]) == 0
        assert shown in capsys.readouterr().out
    main(["compare", str(out), "--format", "csv"])
    (row,) = csv.DictReader(io.StringIO(capsys.readouterr().out))
    assert (row["letter"], float(row["letter_success"])) == ("B", 33 / 80)
    write_report(out, out=tmp_path / "page.html")
    assert note in (tmp_path / "page.html").read_text()


def test_the_suite_reads_sdpos_own_folder_and_tables_the_letter(science, tmp_path, capsys):
    for subject in ("physics", "chemistry"):
        (tmp_path / subject).mkdir()
        (tmp_path / f"{subject}.json").write_text("")
        for file in (science / subject).iterdir():  # theirs are JSON Lines under the name .json
            name = file.name.replace(".jsonl.gz", ".json")
            (tmp_path / subject / name).write_bytes(gzip.decompress(file.read_bytes()))
    argv = ["eval", "--suite", "sciknoweval", "--env-arg", f"data={tmp_path}", "--agent", "expert"]
    assert main([*argv, "--parts", "chemistry,physics", "--repeats", "1", "--out", str(tmp_path / "o")]) == 0
    shown = capsys.readouterr().out
    rows = [[cell.strip() for cell in line.split("│")[1:-1]] for line in shown.splitlines() if "│" in line]
    assert [(row[0], row[1], row[2][:6], row[3]) for row in rows if row[0]] == [
        ("chemistry", "210", "100.0%", "30.5% (A)"),
        ("physics", "80", "100.0%", "41.2% (B)"),
        ("all", "290", "100.0%", "28.6% (A)"),
    ]
    assert "protocol: repeats = 1." in shown


def test_the_suite_has_sdpos_sampling_and_says_what_data_it_lacks(science):
    config = resolve_suite("sciknoweval", {})
    assert (config.repeats, config.sampling.temperature, config.sampling.top_p) == (16, 0.6, 0.95)
    with pytest.raises(InputError, match="--env-arg data=DIR"):
        evaluate_suite("sciknoweval", agent="expert")
    with pytest.raises(InputError, match=r"folder named biology.*--parts"):
        evaluate_suite("sciknoweval", agent="expert", env_args={"data": str(science)})
