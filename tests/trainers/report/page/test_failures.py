"""The pages about evaluation files: their scores, and the browser of their failures."""

import json

import pytest
from evaluation_kit import scored
from page_kit import LAPTOP, PHONE, address, card, numbers, overflowing, settle
from report_kit import MARKUP, MARKUP_AS_SHOWN
from trainer_kit import COIN, HOUSEHOLD

from trainers import evaluate, resolve_eval, write_report

pytestmark = pytest.mark.browser
expect = pytest.importorskip("playwright.sync_api").expect


@pytest.fixture(scope="module")
def evaluated(tmp_path_factory):
    """A page on real evaluations, and their results by name."""
    folder, games = tmp_path_factory.mktemp("evaluations"), {"env": HOUSEHOLD, "limit": 12}
    (folder / "dancer.py").write_text(
        "def act(messages):\n"
        "    return f\"<action>{'look' if 'Nothing happens' in str(messages) else 'dance'}</action>\"\n"
    )
    settings = {
        "expert": {**games, "agent": "expert", "env_args": {"max_steps": 12}},
        "dancer": {**games, "agent": "dancer:act", "env_args": {"max_steps": 3}},
        "coin": {"env": COIN, "agent": "dancer:act", "env_args": {"broken": ["1", "3"]}},
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        results = {
            name: evaluate(resolve_eval(**own), out=folder / f"{name}.json") for name, own in settings.items()
        }
    write_report(folder, out=folder / "page.html")
    return folder / "page.html", results


def test_scores_by_category_are_the_file_s(visit, evaluated):
    page, expert = visit(evaluated[0], "evaluations"), evaluated[1]["expert"]
    expect(page.locator("nav a")).to_have_text(["Evaluations", "Failures"])
    shown = card(page, "Success on Household")
    order = {
        "Pick": "pick",
        "Look": "look",
        "Clean": "clean",
        "Heat": "heat",
        "Cool": "cool",
        "Pick2": "pick_two",
    }
    scores = {
        heading: expert["by_category"][name]
        for heading, name in order.items()
        if name in expert["by_category"]
    }
    expect(shown.locator("thead th")).to_have_text(["Name", *scores, "All"])
    cells = shown.locator("tbody tr", has_text="expert").locator("td").all_text_contents()
    for text, own in zip(cells, [*scores.values(), expert], strict=True):
        assert numbers(text) == pytest.approx(
            [100 * x for x in (own["success_rate"], *own["ci95"])], abs=0.051
        )
    expect(card(page, "Paired differences")).to_contain_text("expert")


def test_errors_are_apart_from_losses(visit, evaluated):
    page = visit(evaluated[0], "evaluations")
    expect(page.locator(".scores tr", has_text="coin").locator("b").first).to_have_text("0.0%*")
    card(page, "Episodes").locator("tr", has_text="coin").get_by_role("link", name="2").click()
    expect(page.locator(".count")).to_have_text("0 lost, 2 errors.")
    expect(page.locator(".detail")).to_contain_text("the retriever answered 500")
    page.get_by_label("Losses and errors").select_option("losses")
    expect(page.locator(".count")).to_have_text("3 lost, 0 errors.")
    expect(page.locator(".detail .verdict")).to_have_text("Lost: ended without success.")


def test_filters_steps_and_links(visit, evaluated):
    page, episodes = visit(evaluated[0], "failures"), evaluated[1]["dancer"]["episodes"]
    category = max((row["category"] for row in episodes), key=[row["category"] for row in episodes].count)
    chosen = [row for row in episodes if row["category"] == category]
    page.get_by_label("All evaluations").select_option(label="dancer on Household-v0")
    page.get_by_label("All categories").select_option(category)
    page.get_by_label("Losses and errors").select_option("max_steps")
    expect(page.locator(".groups .task")).to_have_text([row["task"] for row in chosen])
    page.locator(".groups button").first.click()
    page.keyboard.press("j")
    for shown in (page, visit(evaluated[0], address(page))):
        expect(shown.locator(".detail h3")).to_have_text(chosen[1]["task"])
        expect(shown.locator(".groups button")).to_have_count(len(chosen))
        assert shown.locator(".transcript .reply").all_text_contents() == chosen[1]["replies"]
        assert shown.locator(".transcript .observation").all_text_contents() == chosen[1]["observations"]
        expect(shown.locator(".invalid .reply")).to_have_text(["<action>dance</action>"])
    page.get_by_role("searchbox").fill("no such text")
    expect(page.locator(".groups")).to_have_text("No episode matches.")
    expect(visit(evaluated[0], "failures?in=gone&episode=1").locator("#notice")).to_contain_text(
        "episode 1 of gone"
    )


@pytest.mark.parametrize("viewport", [PHONE, LAPTOP])
@pytest.mark.parametrize("tab", ["evaluations", "failures"])
def test_any_text_stays_text_and_fits(visit, evaluated, tmp_path, tab, viewport):
    assert overflowing(visit(evaluated[0], tab, viewport)) == []
    texts = dict.fromkeys(("replies", "observations", "reasoning", "failures"), (MARKUP, "x" * 500))
    row = {**texts, "task": MARKUP, "ending": MARKUP}
    recorded = {
        **dict.fromkeys(("env", "model", "success_rule"), MARKUP),
        "metrics": {MARKUP: 1.5, "text": MARKUP},
    }
    file = scored(tmp_path / "a.json", {MARKUP: (0, 1), "__proto__": (0, 1)}, row=row, **recorded)
    write_report(file, out=tmp_path / "page.html")
    page = visit(tmp_path / "page.html", tab, viewport)
    settle(page)
    assert MARKUP_AS_SHOWN in page.locator("main").text_content()
    assert page.evaluate("window.ran") is None and page.locator("main :is(img, script)").count() == 0
    assert overflowing(page) == []


def test_an_older_file_shows_its_replies_and_a_perfect_one_says_so(visit, tmp_path):
    file = scored(tmp_path / "a.json", {"": (0, 3)}, row={"replies": ["pass"], "invalid_steps": 1})
    write_report(file, out=tmp_path / "page.html", failures=2)
    page = visit(tmp_path / "page.html", "failures")
    expect(page.locator(".count")).to_contain_text("3 lost, 0 errors. The page holds 2 of them.")
    expect(page.locator(".reply")).to_have_text("pass")
    expect(page.locator(".detail")).to_contain_text("replies alone")
    file.write_text(json.dumps({"episodes": [{"task_id": 1, "success": True}]}))
    write_report(file, out=tmp_path / "page.html")
    expect(visit(tmp_path / "page.html", "failures").locator(".groups")).to_have_text(
        "Every episode was won."
    )
