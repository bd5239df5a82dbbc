"""What the README and the docs tell a user to type, click or copy must work."""

import ast
import functools
import importlib
import inspect
import json
import pkgutil
import re
import shutil
import sys

import doc_kit
import gymnasium as gym
import pytest
import torch
from doc_kit import CHECKOUT, PAGES

from trainers.algorithms import ALGORITHMS
from trainers.cli.main import main
from trainers.config.eval_config import check_eval
from trainers.config.train_config import TrainConfig
from trainers.evaluation.suites import resolve_suite
from trainers.rollout.environments import env_factory
from trainers.rollout.mix import members_of
from trainers.storage.sweep_folder import SweepFolder
from trainers.sweeps.plan import read_plan

PYTHON_EXAMPLES = [
    pytest.param(page, code, id=f"{page}-{number}")
    for page in PAGES
    for number, code in enumerate(doc_kit.blocks(page, "python"), start=1)
]
# The sweep of docs/how-to/compare-methods.md, with the least work that gives a comparison.
SMALLER_SWEEP = {
    "updates = 4": "updates = 1\nrollout = { tasks = 1, group_size = 2, max_steps = 5 }",
    "seeds = [0, 1, 2]": "seeds = [0]",
    "limit = 50": "limit = 2",
}


@pytest.fixture
def folder(page, tmp_path, monkeypatch):
    """A working folder with the files that the page shows."""
    for name, text in doc_kit.files(page).items():
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path, str(CHECKOUT)])
    threads = torch.get_num_threads()
    yield tmp_path
    torch.set_num_threads(threads)
    for name in sys.modules.keys() & {file.stem for file in tmp_path.glob("*.py")}:
        del sys.modules[name]  # another test may have a file of this name


def test_links_and_anchors_resolve():
    broken = []
    for page in PAGES:
        for link in doc_kit.links(page):
            path, _, anchor = link.partition("#")
            target = ((CHECKOUT / page).parent / path).resolve() if path else CHECKOUT / page
            if not target.exists() or (anchor and anchor not in doc_kit.anchors(target)):
                broken.append(f"{page}: {link}")
    assert not broken


def test_the_navigation_and_the_home_page_lead_to_every_page():
    assert sorted(doc_kit.navigation()) == PAGES[1:]
    linked = {f"docs/{link.partition('#')[0]}" for link in doc_kit.links("docs/README.md")}
    assert linked | {"docs/README.md"} == set(PAGES[1:])


def test_the_api_reference_has_every_exported_name():
    pages = "".join(path.read_text() for path in CHECKOUT.glob("docs/api/*.md"))
    documented = set(re.findall(r"^::: (\S+)", pages, re.MULTILINE))
    for package in ("agentgym", "trainers", "wrappers"):
        exported = set(importlib.import_module(package).__all__) - {"__version__"}
        assert {f"{package}.{name}" for name in exported} <= documented


def test_dotted_names_exist():
    missing = []
    for page in PAGES:
        for span in doc_kit.spans(page):
            name = re.match(r"(agentgym|trainers|wrappers)(\.\w+)+", span)
            if name and name[0] != "agentgym.toml":
                try:
                    pkgutil.resolve_name(name[0])
                except (AttributeError, ImportError):
                    missing.append(f"{page}: {span}")
    assert not missing


def test_every_environment_and_method_has_a_page():
    described = {span for page in PAGES[1:] for span in doc_kit.spans(page)[:1]}
    assert {name for name in gym.registry if name.startswith("agentgym/")} <= described
    pages = "".join(path.read_text() for path in CHECKOUT.glob("docs/methods/*.md"))
    titles = " ".join(re.findall(r"^# .*", pages, re.MULTILINE)).lower().replace(".", "")
    assert set(ALGORITHMS) <= set(re.findall(r"\w+", titles))


def test_named_targets_scripts_and_source_files_exist():
    targets = set(re.findall(r"^([\w-]+):", (CHECKOUT / "Makefile").read_text(), re.MULTILINE))
    missing = []
    for page in PAGES:
        for words in [*doc_kit.commands(page), *map(str.split, doc_kit.spans(page))]:
            line = " ".join(words)
            paths = re.findall(r"(?:^| )((?:agentgym|trainers|wrappers|benchmarks|tests)/[\w/]+\.py)", line)
            paths += [f"benchmarks/{name}.py" for name in re.findall(r"-m benchmarks\.(\w+)", line)]
            missing += [f"{page}: {path}" for path in paths if not (CHECKOUT / path).is_file()]
            if words[:1] == ["make"] and words[1:] and words[1] not in targets:
                missing.append(f"{page}: {line}")
    assert not missing


class Accepted(Exception):
    """A command got as far as its work."""


def check_environment(name, arguments):
    if name == "mix":
        for member in members_of(arguments).values():
            check_environment(member.env, member.args)
    elif name != "ID":
        inspect.signature(env_factory(name)).bind_partial(**arguments)


def check_training(config, *_, **__):
    for stage in [config] if isinstance(config, TrainConfig) else config.stages.values():
        check_environment(stage.env, stage.env_args)


def check_evaluation(config, *_, **__):
    check_eval(config)
    check_environment(config.env, config.env_args)


def check_suite(name, out, parts, resume, overwrite, on_round, **settings):
    check_evaluation(resolve_suite(name, settings))


@pytest.fixture
def without_work(monkeypatch, tmp_path):
    """Commands parse their flags and resolve their settings, and then raise Accepted."""

    def stop(module, name, check=lambda *_, **__: None):
        home = importlib.import_module(f"trainers.{module}")

        @functools.wraps(getattr(home, name))  # tyro reads the flags from the signature
        def stopped(*args, **kwargs):
            check(*args, **kwargs)
            raise Accepted

        monkeypatch.setattr(home, name, stopped)

    stop("training.launching", "train", check_training)
    stop("cli.evaluate", "evaluate", check_evaluation)
    stop("cli.evaluate", "evaluate_suite", check_suite)
    stop("sweeps.sweeping", "sweep", lambda file, *_: read_plan(file, SweepFolder(tmp_path)))
    stop("cli.play", "play", lambda env, env_args, **_: check_environment(env, env_args))
    stop("planning.planner", "plan")
    stop("cli.listing", "show_listing")
    stop("cli.check", "check_env", check_environment)
    stop("cli.doctor", "show_diagnosis")
    stop("cli.data", "install_alfworld")
    stop("cli.data", "check_answers")
    stop("cli.data", "write_clips")
    stop("cli.data", "VideoQAEnv")
    stop("cli.index", "index_corpus")
    stop("cli.serve", "serve", lambda env, env_args, *_: check_environment(env, env_args))
    stop("cli.serve_search", "serve_search")
    stop("audit.auditing", "audit_credit")
    stop("cli.compare", "compare")
    stop("cli.compare", "gather")
    stop("cli.export", "export_chats")
    stop("cli.report", "write_report")


@pytest.mark.parametrize("page", [page for page in PAGES if any(doc_kit.agentgym_commands(page))])
def test_commands_parse_and_their_settings_resolve(page, folder, without_work, capsys):
    if page in ("README.md", "docs/examples.md"):
        shutil.copytree(CHECKOUT / "examples", folder, dirs_exist_ok=True)
    (folder / "DIR").mkdir()  # a run for --resume
    (folder / "DIR/config.toml").write_text('env = "agentgym/Household-v0"\nmodel = "nano"')
    for argv in doc_kit.agentgym_commands(page):
        if "ALGORITHM" in argv or "--help" in argv:
            continue
        with pytest.raises(Accepted):
            main(argv)
            pytest.fail(f"agentgym {' '.join(argv)}\n{capsys.readouterr().err}")


def provide_inputs(code, folder, request):
    """Puts in place what an example reads, and that a reader would have from the page's earlier steps."""
    if "ALFWorld-v0" in code:
        games = request.getfixturevalue("alfworld_data")
        request.getfixturevalue("monkeypatch").setenv("ALFWORLD_DATA", str(games))
    if "games.jsonl" in code:
        assert main(["play", "agentgym/Household-v0", "--agent", "expert", "--record", "games.jsonl"]) == 0
    if "corpus.jsonl" in code:
        passage = {"title": "X-rays", "text": "Röntgen discovered them."}
        (folder / "corpus.jsonl").write_text(json.dumps(passage))
    if "questions.csv" in code:
        questions = doc_kit.files("docs/how-to/train-on-your-questions.md")["questions.csv"]
        (folder / "questions.csv").write_text(questions)
    if "sweep.toml" in code:
        settings = (folder / "sweep.toml").read_text()
        for shown, smaller in SMALLER_SWEEP.items():
            assert shown in settings
            settings = settings.replace(shown, smaller)
        (folder / "sweep.toml").write_text(settings)
    if "runs/grow" in code:
        shutil.copytree(request.getfixturevalue("short_run"), folder / "runs/grow")
    if stored := re.search(r"runs/grow/trajectories/[\w.]+", code):  # a later update than the short run has
        (folder / "runs/grow/trajectories/000001.jsonl.gz").rename(folder / stored[0])
    if "runs/small" in code:
        (folder / "runs/small/trajectories").mkdir(parents=True)
        frames = CHECKOUT / "tests/release/files/media/images.jsonl.gz"
        shutil.copy(frames, folder / "runs/small/trajectories/000020.jsonl.gz")


@pytest.fixture(scope="module")
def short_run(tmp_path_factory):
    """The folder of a run of one small update, with its rollouts stored."""
    run = tmp_path_factory.mktemp("short") / "run"
    flags = (
        "--updates 1 --rollout.tasks 2 --rollout.group-size 2 --eval.episodes 0 --save.trajectories-every 1"
    )
    command = f"train grow --env agentgym/Household-v0 --model nano {flags}"
    assert main([*command.split(), "--out", str(run)]) == 0
    return run


@pytest.mark.parametrize(("page", "code"), PYTHON_EXAMPLES)
def test_python_example_runs_by_itself(page, code, folder, request):
    provide_inputs(code, folder, request)
    names = {"__name__": "__main__"}
    exec(compile(code, page, "exec"), names)
    last_line = code.splitlines()[-1]
    if last_line.startswith("# "):  # it shows the value of the last expression
        expression = ast.unparse(ast.parse(code).body[-1])
        assert repr(eval(expression, names)) == last_line.removeprefix("# ")


@pytest.mark.parametrize(
    ("page", "file", "lines"),
    [
        ("docs/how-to/add-an-environment.md", "taxi.py", 40),
        ("docs/how-to/add-an-algorithm.md", "best_only.py", 60),
        ("docs/how-to/add-a-loss.md", "cispo.py", 20),
        ("docs/how-to/add-a-loss.md", "anchored.py", 20),
    ],
)
def test_an_added_environment_or_algorithm_is_short_and_trains(page, file, lines, folder):
    assert len((folder / file).read_text().splitlines()) < lines
    trainings = [argv for argv in doc_kit.agentgym_commands(page) if argv[0] == "train"]
    (argv,) = (argv for argv in trainings if f"{file[:-3]}:" in " ".join(argv))
    smaller = "--rollout.tasks 2 --rollout.group-size 4 --rollout.max-steps 12 --eval.episodes 0"
    assert main([*argv, *smaller.split()]) == 0
    run = folder / argv[argv.index("--out") + 1]
    rows = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    assert len(rows) == 2 and any(row["grad_norm"] > 0 for row in rows)
    assert (run / "model/model.safetensors").is_file()


@pytest.mark.parametrize("page", ["docs/how-to/evaluate-your-own-agent.md"])
def test_an_agent_of_your_own_is_scored_and_loses_to_the_expert(page, folder, capsys):
    for argv in doc_kit.agentgym_commands(page):
        assert main(argv) == 0
    assert re.search(r"expert +mine .* better", capsys.readouterr().out)


@pytest.mark.parametrize("page", ["docs/how-to/train-on-your-questions.md"])
def test_the_example_questions_pass_their_check(page, folder):
    assert main(next(doc_kit.agentgym_commands(page))) == 0
