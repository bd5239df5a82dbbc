import csv
import io
import json
import re

import numpy as np
import pytest
from evaluation_kit import scored, suite
from markdown_it import MarkdownIt
from rich.console import Console
from scipy import stats

from trainers.cli.main import main
from trainers.comparison import wide_formats
from trainers.comparison.escaping import latex
from trainers.comparison.sources import gather
from trainers.comparison.wide import wide_table

GAMES = {
    "pick_two": (1, 4),
    "cool": (0, 2),
    "heat": (3, 3),
    "clean": (1, 5),
    "look": (1, 2),
    "pick": (18, 24),
}
SETS = ("nq", "triviaqa", "popqa", "hotpotqa", "2wiki", "musique", "bamboogle")


@pytest.fixture
def printed(capsys):
    def run(*words):
        assert main(["compare", *map(str, words)]) == 0
        return capsys.readouterr().out

    return run


@pytest.fixture
def table(printed):
    """The wide table, from its CSV, by row and column."""

    def read(*words):
        rows = csv.DictReader(io.StringIO(printed(*words, "--wide", "--format", "csv")))
        return {row.pop("name"): {key: float(x) if x else None for key, x in row.items()} for row in rows}

    return read


def test_columns_are_in_the_papers_order_and_all_is_over_episodes(tmp_path, table, printed):
    files = scored(tmp_path / "a.json", GAMES), scored(tmp_path / "b.json", {**GAMES, "heat": (0, 0)})
    rows = table(*files)
    assert list(rows["a"].items()) == [
        *(("Pick", 0.75), ("Look", 0.5), ("Clean", 0.2), ("Heat", 1), ("Cool", 0), ("Pick2", 0.25)),
        ("All", 24 / 40),
    ]
    assert (rows["b"]["Heat"], rows["b"]["Cool"]) == (None, 0)
    assert list(table(*files, "--baseline", "b")) == ["b", "a"]
    for layout in ([], ["--format", "markdown"], ["--format", "latex"]):
        text = printed(*files, "--wide", *layout)
        assert re.search(r"b\W+75\.0\W+50\.0\W+20\.0[ |&]+(\u2013|--)[ |&]+0\.0\W+25\.0\W+56\.8", text)
        assert "All is over all episodes" in text and "only 37 tasks of 40" in text
    assert "60.0 (44.6 to 73.7)" in printed(*files, "--wide", "--intervals")
    exact = table(*files, "--intervals")["a"]
    wilson = stats.binomtest(18, 24).proportion_ci(method="wilson")
    assert (exact["Pick low"], exact["Pick high"], exact["Pick tasks"]) == pytest.approx(
        (*wilson, 24), abs=1e-6
    )


def test_other_categories_follow_in_a_stable_order(tmp_path, table):
    names = ["level 10", "combat", "All", "level 2", "gui", "Zoo", "embodied", ""]
    rows = table(scored(tmp_path / "a.json", {name: (name == "All", 1) for name in names}))
    assert list(rows["a"]) == [
        "Embodied",
        "GUI",
        "Combat",
        "All (category)",
        "level 2",
        "level 10",
        "Zoo",
        "All",
    ]
    assert (rows["a"]["All (category)"], rows["a"]["All"]) == (1, 1 / 8)


def test_a_suite_s_sets_are_columns_with_both_averages(tmp_path, table):
    parts = {name: {"x": (at, 10 * at + 5), "y": (1, 5)} for at, name in enumerate(SETS)}
    whole, partial = suite(tmp_path / "whole", parts), suite(tmp_path / "partial", {"popqa": parts["popqa"]})
    rows = table(partial, whole)
    headings = ["NQ", "TriviaQA", "PopQA", "HotpotQA", "2Wiki", "MuSiQue", "Bamboogle", "All", "Avg."]
    assert list(rows["whole"]) == headings
    assert list(rows["whole"].values()) == [0.1] * 9
    assert [name for name, value in rows["partial"].items() if value is not None] == ["PopQA"]
    assert table(partial / "popqa.json", whole / "*.json") == rows

    suite(whole, {"nq": {"x": (10, 10)}})
    row = table(whole, "--intervals")["whole"]
    assert (row["All"], row["Avg."]) == pytest.approx((37 / 280, 1.6 / 7), abs=1e-6)
    assert list(table(whole, "--by-category")["whole"])[:4] == [
        "NQ",
        "TriviaQA: x",
        "TriviaQA: y",
        "TriviaQA: All",
    ]


def test_the_average_s_interval_holds_the_truth(tmp_path):
    rng, held = np.random.default_rng(0), 0
    sets = {"nq": (0.3, 40), "popqa": (0.6, 15), "musique": (0.15, 25)}
    for _ in range(200):
        suite(tmp_path, {name: {"": (int(rng.binomial(n, p)), n)} for name, (p, n) in sets.items()})
        cell = wide_table(*gather([tmp_path])).columns[-1].cells[tmp_path.name]
        held += cell.low <= 0.35 <= cell.high
    assert 0.91 < held / 200 < 0.99


def test_files_on_different_data_are_columns_and_never_seeds(tmp_path, table):
    for name, data, wins in (
        ("a", "aime24", 1),
        ("b", "sets/GSM8K/test.jsonl", 9),
        ("c", "MATH-500.jsonl", 5),
    ):
        scored(tmp_path / f"{name}.json", {"": (wins, 10)}, env_args={"data": data})
    assert list(table(f"mine={tmp_path}/*.json")["mine"].items()) == [
        *(("GSM8K", 0.9), ("MATH-500", 0.5), ("AIME24", 0.1), ("All", 0.5), ("Avg.", 0.5))
    ]
    other = scored(tmp_path / "other.json", {"": (1, 4)}, env="F", env_args={"data": "aime24"})
    assert table(tmp_path / "a.json", other) == {"a": {"E": 0.1, "F": None}, "other": {"E": None, "F": 0.25}}


def test_splits_with_categories_are_groups_of_columns(tmp_path, printed):
    folder = suite(tmp_path / "m", {"valid_unseen": GAMES, "valid_seen": {"look": (1, 8), "pick": (1, 2)}})
    printed(folder, "--out", tmp_path / "t.tex")
    assert (tmp_path / "t.tex").read_text().splitlines()[2:] == [
        r"\begin{tabular}{lrrrrrrrrrr}",
        r"\toprule",
        r" & \multicolumn{3}{c}{valid\_seen} & \multicolumn{7}{c}{valid\_unseen} \\",
        r"\cmidrule(lr){2-4} \cmidrule(lr){5-11}",
        r"Method & Pick & Look & All & Pick & Look & Clean & Heat & Cool & Pick2 & All \\",
        r"\midrule",
        r"m & 50.0 & 12.5 & 20.0 & 75.0 & 50.0 & 20.0 & 100.0 & 0.0 & 25.0 & 60.0 \\",
        r"\bottomrule",
        r"\end{tabular}",
    ]
    console = Console(file=io.StringIO(), width=60, force_terminal=True, color_system=None)
    wide_formats.print_table(wide_table(*gather([folder])), console, intervals=True)
    *lines, _ = console.file.getvalue().splitlines()
    assert (
        max(map(len, lines)) <= 60 and len(re.findall(r"[\d.]+ \([\d.]+ to [\d.]+\)", "\n".join(lines))) == 10
    )


def test_the_mean_return_is_shown_where_it_is_not_the_success_rate(tmp_path, table, printed):
    counts = {"": (1, 4)}
    seeds = [scored(tmp_path / f"paid-{reward}.json", counts, reward) for reward in (0.5, 1.5)]
    sources = f"paid={seeds[0]}", f"paid={seeds[1]}", scored(tmp_path / "old.json", counts)
    assert table(*sources) == {"paid": {"All": 0.25, "Return": -0.5}, "old": {"All": 0.25, "Return": None}}
    assert "-0.500" in printed(*sources) and "$-$0.500" in printed(*sources, "--format", "latex")
    rows = list(csv.DictReader(io.StringIO(printed(*sources, "--format", "csv"))))
    assert [row["mean_return"] for row in rows] == ["-0.5", ""]
    plain = scored(tmp_path / "plain.json", {"": (2, 2)}, reward=1.0)
    assert not any(
        "return" in printed(plain, *flags).lower().replace(tmp_path.name, "") for flags in ([], ["--wide"])
    )


@pytest.mark.parametrize(
    ("text", "escaped"),
    [
        ("a_b & 5% #1 $x {y}", r"a\_b \& 5\% \#1 \$x \{y\}"),
        (r"\input~^", r"\textbackslash{}input\textasciitilde{}\textasciicircum{}"),
        ("[2pt]*", "{[}2pt{]}{*}"),
        ("<|>", r"\textless{}\textbar{}\textgreater{}"),
        ("a\r\n\nb", r"a\textbackslash{}n\textbackslash{}nb"),
        ("\u0394\u2265\u22121", r"$\Delta$$\geq$$-$1"),
        ("--lr \u03bb=1 \u03c9", r"-{}-lr $\lambda$=1 $\omega$"),
    ],
)
def test_latex_s_special_characters_are_text(text, escaped):
    assert latex(text) == escaped


def test_names_stay_text_in_every_format(tmp_path, printed):
    name, category = "@x|[red]<b>*a*\n\\end{tabular}%", "=1+1&\x1b[2J"
    file = scored(tmp_path / "a.json", {category: (1, 2), "b": (0, 2)})
    sources = f"{name}={file}", scored(tmp_path / "b.json", {"b": (1, 2)}), "--wide"
    shown = name.replace("\n", r"\n")
    assert shown in (text := printed(*sources)) and "\x1b" not in text
    html = MarkdownIt().enable("table").render(printed(*sources, "--format", "markdown"))
    assert f"<td>{shown.replace('<', '&lt;').replace('>', '&gt;')}</td>" in html
    header, first, _ = csv.reader(io.StringIO(printed(*sources, "--format", "csv")))
    assert (header[1], first[0]) == (r"'=1+1&\x1b[2J", f"'{shown}")
    body = [line for line in printed(*sources, "--format", "latex").splitlines() if not line.startswith("%")]
    assert len(body) == 8 and [len(re.findall(r"(?<!\\)&", line)) for line in body[2:6]] == [3, 0, 3, 3]
    assert json.dumps(body).count("end{tabular}") == 1


def test_two_splits_have_no_average(tmp_path, table):
    for split, wins in (("valid", 1), ("test", 3)):
        scored(tmp_path / f"{split}.json", {"": (wins, 4)}, env_args={"split": split})
    assert table(f"mine={tmp_path}/*.json") == {"mine": {"test": 0.75, "valid": 0.25}}


def test_a_mix_has_columns_for_each_member(tmp_path, table):
    counts = {"home/pick_two": (0, 2), "home/pick": (2, 2), "coin/all": (1, 4)}
    row = table(scored(tmp_path / "a.json", counts, reward=1.0, env="mix"))["a"]
    assert list(row.items()) == [
        *(("coin", 0.25), ("coin: Return", -0.5)),
        *(("home: Pick", 1), ("home: Pick2", 0), ("home: All", 0.5), ("home: Return", 0)),
        ("All", 3 / 8),
    ]


def test_a_score_that_lacks_episodes_is_starred(tmp_path, printed):
    counts = {"pick": (1, 2), "look": (1, 4)}
    whole, fewer = (
        scored(tmp_path / "a.json", counts),
        scored(tmp_path / "b.json", {**counts, "pick": (1, 1)}),
    )
    stored = json.loads(whole.read_text())
    stored["episodes"].append({"task_id": "look-0", "category": "look", "success": None})
    (tmp_path / "c.json").write_text(json.dumps(stored))
    text = printed(whole, fewer, tmp_path / "c.json", "--wide")
    assert [line.split() for line in text.splitlines()[2:5]] == [
        *(["a", "50.0", "25.0", "33.3"], ["b", "100.0*", "25.0", "40.0*"], ["c", "50.0", "25.0*", "33.3*"])
    ]
    assert "A starred score" in text and "A starred score" not in printed(whole, "--wide")
    assert r"b & 100.0\rlap{$^*$} & 25.0 & " in printed(whole, fewer, "--format", "latex")


def test_the_rule_for_a_success_is_stated(tmp_path, printed):
    files = scored(tmp_path / "a.json", GAMES, success_rule="Over 1."), scored(tmp_path / "b.json", GAMES)
    assert all("Success in a: Over 1." in printed(*files, *flags) for flags in ([], ["--wide"]))


def test_the_wide_table_has_no_pairs(tmp_path, capsys):
    assert main(["compare", str(scored(tmp_path / "a.json", GAMES)), "--wide", "--all-pairs"]) == 2
    assert "--all-pairs" in capsys.readouterr().err
