"""`agentgym eval`."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from statistics import fmean
from typing import Any

import tyro
from rich.table import Table

from agentgym.errors import InputError
from trainers.cli.arguments import early_parser, given_flags, take_env_args, wants_help, with_envs
from trainers.clients.prompt_counts import CUT_PROMPTS
from trainers.common.console import Display, category_table, letter_text, success_text, with_interval
from trainers.common.out_of_memory import explaining_memory
from trainers.common.terminal import one_line
from trainers.config.eval_config import EvalConfig, resolve_eval
from trainers.config.settings import merge
from trainers.evaluation.evaluating import evaluate
from trainers.evaluation.progress import Destination
from trainers.evaluation.scores import figures, summarise
from trainers.evaluation.suites import SUITES, Suite, evaluate_suite, resolve_suite

Result = dict[str, Any]

_MANY_CUT = 0.1
_USAGE = f"""agentgym eval (--env ID --out FILE.json | --suite NAME --out DIR) (--model NAME | --agent NAME)

Besides the flags below:

--out: the file for the result, or a suite's folder.

--resume: continue an interrupted evaluation, and retry the episodes that ended in errors.

--overwrite: start afresh, and replace what is there.

--env-arg KEY=VALUE: an argument for the environment, such as split=valid_seen.

--suite NAME: {"; ".join(f"{name} ({suite.summary})" for name, suite in SUITES.items())}.

--parts A,B: only these of the suite's splits or sets."""


def main(argv: list[str]) -> None:
    env_args, argv = take_env_args(argv)
    options = ["--model", "--out", "--suite", "--parts"]
    parser = early_parser("eval", options, ["--resume", "--overwrite"])
    parser.add_argument("--env", action="append")
    early, flags = parser.parse_known_args(argv)
    if not wants_help(flags) and not ((early.env or early.suite) and early.out):
        raise InputError(f"Usage: {_USAGE.splitlines()[0]}")
    if early.parts and not early.suite:
        raise InputError("--parts needs --suite.")

    chosen = {"model": early.model, **with_envs(early.env, env_args)}
    default = resolve_suite(early.suite, chosen) if early.suite else resolve_eval(**{"env": "ID", **chosen})
    parsed = tyro.cli(EvalConfig, default=default, args=flags, prog="agentgym eval", description=_USAGE)
    settings = merge(chosen, given_flags(parsed, flags))
    out = Path(early.out).expanduser()
    saving: dict[str, Any] = {"out": out, "resume": early.resume, "overwrite": early.overwrite}

    with closing(Display()) as display, explaining_memory("evaluation", parsed.sampler == "vllm"):
        if early.suite:
            parts = (early.parts or "").replace(",", " ").split()
            with _saying_how_to_resume(display, [out / f"{part}.json" for part in SUITES[early.suite].parts]):
                results = evaluate_suite(
                    early.suite, parts=parts, on_round=display.episodes, **saving, **settings
                )
            show_suite(display, SUITES[early.suite], results)
        else:
            with _saying_how_to_resume(display, [out]):
                result = evaluate(
                    resolve_eval(**settings), lambda *counts: display.episodes("episodes", *counts), **saving
                )
            show_evaluation(display, result)
        display.say(f"Written to {out}")


@contextmanager
def _saying_how_to_resume(display: Display, files: list[Path]) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except BaseException:
        if any(file.exists() or Destination(file).progress.exists() for file in files):
            display.say("The episodes that have ended are kept. To go on, run this again with --resume.")
        raise


def show_evaluation(display: Display, result: Result) -> None:
    display.console.print(category_table({"success": result}))
    display.say(f"Success on {result['env_args'].get('split', 'the listed tasks')}: {success_text(result)}")
    for name, own in result.get("by_env", {}).items():
        display.say(f"Of that, {name}: {success_text(own)}")
    if result["repeats"] > 1:
        for k, passed in result["pass_at_k"].items():
            display.say(f"pass@{k}: {passed['rate']:.1%} of {passed['tasks']} tasks")
    _show_notes(display, [result])


def show_suite(display: Display, suite: Suite, results: dict[str, Result]) -> None:
    first = next(iter(results.values()))
    repeats = first["repeats"]
    if suite.categories:
        for part, result in results.items():
            found = result["by_category"]
            rows = {name: found[name] for name in (*suite.categories, *found) if name in found}
            display.console.print(_table(part, rows, result, repeats))
    else:
        # Two sets may have an id in common, and pass@k goes by id.
        pooled = [
            {**row, "task_id": (part, row["task_id"])}
            for part in results
            for row in results[part]["episodes"]
        ]
        display.console.print(_table("set", results, summarise(pooled, repeats), repeats))
        mean = fmean(result["success_rate"] for result in results.values())
        display.say(f"Mean over the sets, each with the same weight: {mean:.1%}")
    _show_notes(display, list(results.values()))
    if departures := first["suite"]["departures"]:
        display.say(f"This departs from the suite's protocol: {'; '.join(departures)}.")


def _table(heading: str, rows: dict[str, Result], whole: Result, repeats: int) -> Table:
    passes = [f"pass@{repeats}"] if repeats > 1 else []
    guesses = ["commonest letter"] if any("commonest_letter" in own for own in rows.values()) else []
    table = Table(heading, "n", "success (95% interval)", *guesses, *passes, "steps to win", "errors")
    for name, summary in (*rows.items(), ("all", whole)):
        if summary is whole:
            table.add_section()
        steps, passed = summary["mean_steps_to_success"], summary["pass_at_k"].get(str(repeats))
        table.add_row(
            one_line(name),
            str(summary["n"]),
            with_interval(summary),
            *([letter_text(summary.get("commonest_letter"))] if guesses else []),
            *([f"{passed['rate']:.1%}" if passed else ""] if passes else []),
            "" if steps is None else f"{steps:.1f}",
            str(summary["errors"]),
        )
    return table


def _show_notes(display: Display, results: Sequence[Result]) -> None:
    """Print the tokens used, and any causes of a lower score that a setting could remove."""
    rows = [row for result in results for row in result["episodes"]]
    whole = figures(rows, 1)
    steps, invalid, cut = (sum(row[key] for row in rows) for key in ("steps", "invalid_steps", "cut_replies"))
    for rule in dict.fromkeys(filter(None, (result.get("success_rule") for result in results))):
        display.say(rule)
    display.say(f"Mean return: {whole['mean_return']:.3f}")
    for name, mean in whole["metrics"].items():
        display.say(f"Mean {one_line(name)}: {mean:.4g}")
    if whole["prompt_tokens"] is not None and whole["reply_tokens"] is not None:
        display.say(f"Tokens: {whole['prompt_tokens']:,} in prompts, {whole['reply_tokens']:,} in replies")
    if full := sum(row["ending"] == "context_full" for row in rows):
        display.say(f"{full} episodes were cut short by the context limit, and count as played.")
    if stuck := whole["endings"].get("invalid_streak"):
        display.say(f"{stuck} episodes were ended by chat.max_invalid_streak, and count as losses.")
    if cut:
        advice = " That is enough to lower the score: raise it." if cut > _MANY_CUT * steps else ""
        display.say(f"{cut} of {steps} replies were cut short by sampling.max_new_tokens.{advice}")
    causes = Counter(cause.partition(":")[0] for row in rows for cause in row.get("failures", ()) if cause)
    if causes:
        listed = ", ".join(f"{count} {one_line(cause)}" for cause, count in causes.most_common())
        display.say(f"{causes.total()} replies had no text, and count as played: {listed}.")
    if changes := whole["request_changes"]:
        display.say(f"Warning: the requests departed from the settings: {'; '.join(changes)}.")
    if whole["cut_prompts"]:
        display.say(f"Warning: in {whole['cut_prompts']} requests, {CUT_PROMPTS}")
    if invalid > steps / 2:
        display.say(f"{invalid} of {steps} replies had no valid action. Does chat.template suit this agent?")
    if errors := [row["error"] for row in rows if row["error"]]:
        display.say(f"--resume plays the {len(errors)} episodes with errors again. The first: {errors[0]}")
