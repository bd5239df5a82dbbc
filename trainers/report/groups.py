"""Stored groups as the page's trajectory browser shows them."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import asdict
from functools import cache
from itertools import groupby
from typing import Any

from agentgym.errors import InputError
from trainers.data.records import Group, Media, Step, Tokens, Trajectory
from trainers.data.trajectory_files import group_of, stored_lines
from trainers.report.crediting import Crediting, GroupCredit
from trainers.report.page import embedded
from trainers.report.summaries import GroupSummary

_LONGEST_TEXT = 20_000
_LONGEST_CHARACTER = 4  # in tokens, of a byte each
_LONGEST_REPEAT = 8


def shown_groups(
    summaries: Sequence[GroupSummary], model: str
) -> Iterator[tuple[GroupSummary, dict[str, Any]]]:
    """Each group with its tokens and credit, by run and update, so that a file or model is opened once."""
    ordered = sorted(summaries, key=lambda summary: (summary.run.name, summary.update.number, summary.line))
    for _, in_stage in groupby(ordered, lambda summary: summary.update.stage.folder):
        members = list(in_stage)
        with ExitStack() as stack:
            crediting = Crediting(members[0].update.stage, model, stack)
            view = _View(crediting)
            for summary, group, recorded in _read(members):
                methods = crediting.methods(group, summary.update.own_number, recorded)
                yield summary, {**view.group(group), "methods": list(map(asdict, methods))}


def _read(summaries: list[GroupSummary]) -> Iterator[tuple[GroupSummary, Group, GroupCredit | None]]:
    for path, members in groupby(summaries, lambda summary: summary.update.path):
        wanted = {summary.line: summary for summary in members}
        with stored_lines(path) as lines:
            found = [
                (wanted[at], group_of(line), line.get("credit"))
                for at, line in enumerate(lines)
                if at in wanted
            ]
        yield from found


class _View:
    def __init__(self, crediting: Crediting) -> None:
        self._tokenizer, self._note = None, ""
        try:
            self._tokenizer = crediting.models.tokenizer
        except InputError as error:
            self._note = f"Tokens are shown as blocks, as there is no tokenizer. {error}"
        self._pieces = cache(lambda ids: pieces(self._tokenizer, ids))

    def group(self, group: Group) -> dict[str, Any]:
        media: dict[Media, int] = {}
        rollouts = [self._rollout(rollout, media) for rollout in group.trajectories]
        first = max(group.trajectories, key=lambda rollout: bool(rollout.steps))
        readable = self._tokenizer is not None and first.steps
        return {
            **vars(group.task),
            "category": first.category,
            "instruction": _cut(first.instruction),
            "prompt": _cut(prompt_text(self._tokenizer, first.steps[0].context)) if readable else "",
            "note": self._note,
            "rollouts": rollouts,
            "media": list(map(embedded, media)),
        }

    def _rollout(self, rollout: Trajectory, media: dict[Media, int]) -> dict[str, Any]:
        steps = []
        before: tuple[Media, ...] = ()
        for step in rollout.steps:
            # An unchanged frame equals the previous step's, but is still shown for this step.
            new = [medium for medium in step.media if medium not in before]
            new = new or [medium for medium in step.media[-1:] if not medium.clip]
            indices = [media.setdefault(medium, len(media)) for medium in new]
            steps.append({**self._step(step), "media": indices})
            before = step.media
        kept = ("success", "reward", "ending", "error", "reward_parts")
        own = {name: getattr(rollout, name) for name in kept}
        return {**own, "last_observation": _cut(rollout.last_observation), "steps": steps}

    def _step(self, step: Step) -> dict[str, Any]:
        return {
            "observation": _cut(step.observation),
            "tokens": self._pieces(step.ids) if self._tokenizer is not None else [""] * len(step.ids),
            "reply": step.reply if self._tokenizer is None else None,
            "probabilities": step.logprobs
            and [float(f"{math.exp(min(logprob, 0)):.3g}") for logprob in step.logprobs],
            **{name: getattr(step, name) for name in ("reward", "valid", "author", "stop_reason")},
        }


def pieces(tokenizer: Any, ids: Tokens) -> list[str]:
    """What each token adds to the text. A character that takes several goes to the last of them."""
    texts, start, shown = [], 0, 0
    for end in range(1, len(ids) + 1):
        # A token's spaces depend on the one before it, so that one is decoded too.
        before, after = _decode(tokenizer, ids[start:shown]), _decode(tokenizer, ids[start:end])
        if after.endswith("\ufffd") and end < len(ids) and end - shown < _LONGEST_CHARACTER:
            texts.append("")
        else:
            texts.append(after[len(before) :])
            start, shown = shown, end
    return texts


def prompt_text(tokenizer: Any, ids: Tokens) -> str:
    """The prompt as text, with a long run of one token, such as an image's placeholder, as a count."""
    parts: list[str] = []
    pending: list[int] = []
    for token, repeats in groupby(ids):
        count = len(list(repeats))
        pending += [token] * (1 if count > _LONGEST_REPEAT else count)
        if count > _LONGEST_REPEAT:
            parts += [_decode(tokenizer, tuple(pending)), f" [{count} times] "]
            pending = []
    return "".join(parts) + _decode(tokenizer, tuple(pending))


def _decode(tokenizer: Any, ids: Tokens) -> str:
    return str(tokenizer.decode(list(ids), clean_up_tokenization_spaces=False))


def _cut(text: str) -> str:
    extra = len(text) - _LONGEST_TEXT
    return f"{text[:_LONGEST_TEXT]} [{extra:,} more characters are left out]" if extra > 0 else text
