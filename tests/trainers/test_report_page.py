"""The report in headless Chromium, with no network."""

import json
import os
import re
import shutil

import numpy as np
import pytest
from omni_kit import REELS, TIMES, save_tiny_omni
from report_kit import (
    MARKUP,
    MARKUP_AS_SHOWN,
    change_groups,
    copy_run,
    method_of,
    put_markup_everywhere,
    report_on,
    small_run,
)
from trainer_kit import coin_tosser, metrics_of

from trainers import audit_credit, read_groups, write_report

pytestmark = pytest.mark.browser
playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect

QUIET = ["gpu", "quic", "background-networking", "component-update", "sync"]
PAGES = ("overview", "trajectories", "diagnostics", "settings")


@pytest.fixture(scope="module")
def chromium():
    if not (path := shutil.which("chromium") or shutil.which("google-chrome")):
        (pytest.fail if os.environ.get("CI", "").lower() == "true" else pytest.skip)("no chromium on PATH")
    with playwright.sync_playwright() as driver:
        flags = ["--no-first-run", *(f"--disable-{each}" for each in QUIET)]
        yield driver.chromium.launch(executable_path=path, args=flags)


@pytest.fixture
def visit(chromium):
    """Opens a file. Any error of the page's, and any request for something else, fails the test."""
    page, faults = chromium.new_page(offline=True, viewport={"width": 1400, "height": 1000}), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: faults.append(message.text))
    page.on(
        "request", lambda r: r.is_navigation_request() or r.url.startswith("data:") or faults.append(r.url)
    )

    def open_file(path, place="overview"):
        page.goto(f"{path.as_uri()}#{place}")
        expect(page.locator("nav [aria-current=true]")).to_have_attribute("href", f"#{place.split('/')[0]}")
        return page

    yield open_file
    page.close()
    assert not faults


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    evaluation = {"episodes": 6, "env_args": {"max_steps": 8}}
    for name, seed in (("oppo", 0), ("oppo", 1), ("avatar", 0)):
        small_run(name, folder / f"{name}-{seed}", seed=seed, updates=2, eval=evaluation)
    return folder


@pytest.fixture(scope="module")
def report(runs):
    return runs / "page.html", *report_on(runs, out=runs / "page.html", groups=6)


def press(page, group, name):
    page.get_by_role("group", name=group).get_by_role("button", name=re.compile(f"^{name}")).click()


def card(page, title):
    return page.locator(".card").filter(has=page.get_by_role("heading", name=title))


def test_curves_have_a_band_over_seeds_and_follow_the_controls(visit, runs, report):
    page = visit(report[0])
    chart = card(page, "Training success")
    expect(chart.locator("path.line")).to_have_count(2)
    expect(chart.locator("path.band")).to_have_count(1)
    chart.locator("svg").hover(position={"x": 60, "y": 60})
    low, high = sorted(100 * metrics_of(runs / f"oppo-{seed}")[0]["success_rate"] for seed in (0, 1))
    shown = page.locator("#tip tr", has_text="oppo").inner_text()
    assert list(map(float, re.findall(r"([\d.]+)%", shown))) == pytest.approx(
        [(low + high) / 2, low, high], abs=0.06
    )

    last = json.loads((runs / "avatar-0/evals/000002.json").read_text())
    expect(card(page, "Success by category").locator("tbody th")).to_have_text(sorted(last["by_category"]))
    expect(card(page, "Results").locator("tbody .rate b").nth(1)).to_have_text(f"{last['success_rate']:.1%}")
    expect(card(page, "Tokens per reply").locator("svg")).to_be_visible()
    press(page, "Horizontal axis", "Replies")
    page.locator(".legend").get_by_role("button", name="oppo").click()
    expect(chart.locator("svg")).to_contain_text("replies")
    expect(chart.locator("path")).to_have_count(1)

    page.get_by_role("link", name="Diagnostics").click()
    expect(card(page, "buffer_hard").locator("path.line")).to_have_count(1)
    expect(card(page, "evidence_mean")).to_have_count(0)
    page.locator(".legend").get_by_role("button", name="oppo").click()
    expect(card(page, "evidence_mean").locator("path.band")).to_have_count(1)


def test_the_switch_colours_each_token_by_that_methods_advantage(visit, report):
    path, overview, groups = report
    index = next(at for at, group in enumerate(groups) if method_of(group, "stepopsd")["model"])
    page, group = visit(path, f"trajectories/{index}"), groups[index]
    for number, method in enumerate(group["methods"], 1):
        if number <= 9:
            page.keyboard.press(str(number))
        else:
            page.locator(".switch button").nth(number - 1).click()
        expect(page).to_have_url(re.compile(f"/{method['name']}$"))
        tokens = page.locator(".token").evaluate_all(
            "all => all.map(t => [t.place, getComputedStyle(t).backgroundColor])"
        )
        assert len(tokens) == sum(len(step["tokens"]) for each in group["rollouts"] for step in each["steps"])
        given, painted = [], []
        for place, colour in tokens:
            value = method["steps"][place["rollout"]][place["step"]]["advantage"]
            red, _, blue, opacity = map(float, re.findall(r"[\d.]+", colour))
            given.append(value[place["token"]] if isinstance(value, list) else value)
            painted.append(opacity if blue > red else -opacity)
        scale = np.quantile(np.abs([each for each in given if each]), 0.98, method="higher")
        assert painted == pytest.approx(0.62 * np.clip(np.array(given) / scale, -1, 1), abs=0.01)

    press(page, "Credit by", "StepOPSD")
    expect(page.locator(".provenance")).to_contain_text(method_of(group, "stepopsd")["model"])
    expect(page.locator("[data-trace=weight] path").first).to_be_attached()
    expect(page.locator(".token[style*=box-shadow]").first).to_be_visible()
    press(page, "Credit by", "OPPO")
    scored = sum("belief" in steps[0] for steps in method_of(group, "oppo")["steps"])
    expect(page.locator("[data-trace=belief] path")).to_have_count(scored)
    page.locator(".token").first.hover()
    grow = page.locator("#tip tr", has_text="GROW").locator("td").inner_text().replace("\u2212", "-")
    assert float(grow) == pytest.approx(method_of(group, "grow")["steps"][0][0]["advantage"], rel=1e-3)

    page.get_by_role("searchbox").fill(wanted := overview["groups"][-1]["task_id"])
    expect(page.locator(".groups button")).to_have_count(
        sum(wanted in e["task_id"] for e in overview["groups"])
    )
    page.locator(".groups button").first.click()
    expect(page.locator(".title")).to_contain_text(wanted)
    expect(page.locator(".provenance")).to_contain_text("OPPO")
    expect(page.locator("aside")).to_contain_text("6 of 18 stored groups")


def test_markup_and_terminal_codes_show_as_text(visit, runs, tmp_path):
    run, path = copy_run(runs / "oppo-0", tmp_path / "<i onclick=a>"), tmp_path / "page.html"
    change_groups(run, put_markup_everywhere)
    (run / "metrics.jsonl").write_text(json.dumps({"update": 1, MARKUP: 1.0}) + "\n")
    report_on(run, out=path, model="none", updates=[1], title=MARKUP)
    for place in PAGES:
        page = visit(path, place)
        assert page.evaluate("[window.ran, document.images.length, document.scripts.length]") == [None, 0, 3]
    assert page.title().startswith(MARKUP_AS_SHOWN)
    expect(card(page, "Runs").locator("tbody th")).to_have_text(run.name)
    cell = visit(path, "trajectories").locator(".cell").first
    assert "".join(cell.locator(".token").all_text_contents()) == MARKUP_AS_SHOWN
    assert (
        cell.locator(".observation").text_content()
        == page.locator(".title h3").text_content()
        == MARKUP_AS_SHOWN
    )
    expect(page.locator(".verdict", has_text=f"No score: {MARKUP_AS_SHOWN}")).to_have_count(1)
    press(page, "Credit by", "StepOPSD")
    expect(page.locator(".provenance")).to_contain_text("Not available")


def test_frames_and_sound_play_together(visit, tmp_path):
    settings = {
        "chat": {"template": "compact"},
        "sampling": {"max_new_tokens": 2},
        "rollout": {"group_size": 2},
    }
    arguments = {"tasks": ["loud", "still", "no picture"]}
    model, path = str(save_tiny_omni(tmp_path / "omni")), tmp_path / "page.html"
    run = small_run("grpo", tmp_path / "run", env=REELS, env_args=arguments, model=model, **settings)
    tasks = [each["task_id"] for each in report_on(run, out=path)[0]["groups"]]
    page = visit(path, f"trajectories/{tasks.index('loud')}")
    figure = page.locator("figure").first
    expect(figure.locator("audio")).to_have_js_property("duration", 2.5)
    figure.locator("audio").evaluate("sound => { sound.currentTime = 1.3 }")
    expect(figure).to_contain_text(f"frame 3 of {len(TIMES)}")
    pixels = figure.locator("img").evaluate("""async (image) => {
        await image.decode();
        const pen = new OffscreenCanvas(48, 32).getContext("2d");
        pen.drawImage(image, 0, 0);
        return [...pen.getImageData(0, 0, 48, 32).data];
    }""")
    loud = read_groups(run / "trajectories/000001.jsonl.gz")[tasks.index("loud")]
    clip = loud.trajectories[0].steps[0].media[0].clip
    assert np.array_equal(np.reshape(pixels, (32, 48, 4))[..., :3], clip.frames[2])
    for task, pictures in (("still", 1), ("no picture", 0)):
        cell = visit(path, f"trajectories/{tasks.index(task)}").locator(".cell").first
        expect(cell.locator("img")).to_have_count(pictures)
        expect(cell.locator("audio")).to_have_count(1)


def test_a_long_rollout_is_paged_and_its_strip_leads_to_any_step(visit, runs, tmp_path):
    run, path = copy_run(runs / "oppo-0", tmp_path / "run"), tmp_path / "page.html"

    def lengthen(groups):
        del groups[1:]
        groups[0].trajectories[0].steps = groups[0].trajectories[0].steps[:1] * 120

    change_groups(run, lengthen)
    report_on(run, out=path, model="none", updates=[1])
    page = visit(path, "trajectories/0/grow")
    expect(page.locator(".steps .number").last).to_have_text("50")
    strip = page.locator(".strip canvas").first
    strip.click(position={"x": strip.bounding_box()["width"] - 2, "y": 5})
    assert page.locator(".token.found").evaluate("token => token.place.step") == 119
    expect(page.locator(".token.found")).to_be_in_viewport()


def test_no_page_is_wider_than_a_phone_in_light_or_dark(visit, report):
    page, grounds = visit(report[0]), set()
    page.set_viewport_size({"width": 360, "height": 700})
    for scheme in ("dark", "light"):
        page.emulate_media(color_scheme=scheme)
        expect(page.locator("html.dark")).to_have_count(int(scheme == "dark"))
        grounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        for place in PAGES:
            expect(visit(report[0], place).locator("html")).to_have_js_property("scrollWidth", 360)
    assert len(grounds) == 2


def test_an_audit_is_drawn_alone_or_beside_runs(visit, runs, tmp_path):
    playing = {"chat": {"template": "compact", "history": "none"}, "sampling": {"constrained": True}}
    file, model = tmp_path / "audit.json", coin_tosser(tmp_path / "model")
    result = audit_credit(
        env="ladder_envs:Ladder", model=model, methods=("grpo", "gigpo"), tasks=8, out=file, **playing
    )
    result["methods"][MARKUP] = result["methods"].pop("gigpo")
    file.write_text(json.dumps(result))
    for name, sources, tabs in (("alone", [file], 1), ("beside", [runs, file], 5)):
        write_report(*sources, out=tmp_path / f"{name}.html", groups=0)
        page = visit(tmp_path / f"{name}.html", "audit")
        expect(page.locator("nav a")).to_have_count(tabs)
        grpo, marked, ceiling = page.locator("tbody tr").all()
        expect(grpo.locator("td").first).to_contain_text(f"{result['methods']['grpo']['correlation']:.2f}")
        expect(grpo.locator("td").last).to_have_text("none")
        expect(marked.locator("th")).to_have_text(MARKUP_AS_SHOWN)
        widths = [row.locator(".bar").first.bounding_box()["width"] for row in (grpo, ceiling)]
        expected = result["methods"]["grpo"]["correlation"] / result["ceiling"]
        assert widths[0] / widths[1] == pytest.approx(expected, abs=0.02)
