"""`agentgym data`: install a data set, write generated clips, or check a question file's answers or media."""

import os
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal

import tyro

from agentgym.alfworld.download import RELEASES_URL, Installation, install_alfworld
from agentgym.errors import InputError
from agentgym.questions.answer_check import AnswerReport, check_answers
from agentgym.questions.fields.roles import Kind
from agentgym.video.env import MAX_SECONDS, VideoQAEnv
from agentgym.video.exporting import FRAME_SIZE, write_clips
from trainers.common.terminal import visible

_LONGEST_TEXT = 70


def install_data(
    name: Literal["alfworld"],
    archives: Annotated[tuple[Path, ...], tyro.conf.arg(metavar="ARCHIVE")] = (),
    /,
    base_url: str = RELEASES_URL,
    force: bool = False,
) -> None:
    """Download a data set into the cache, or add local archives to it.

    `agentgym data answers FILE` checks that a question file's gold answers are graded rightly.
    For agentgym/VideoQA-v0, `agentgym data clips FOLDER` writes generated clips as MP4 files, and
    `agentgym data check FILE` lists a question file's missing and broken media.

    Args:
        name: The data set.
        archives: Local .zip or .tar.* files to unpack. Nothing is downloaded then.
        base_url: A mirror of the official releases.
        force: Download even if the cache has games, and replace the files that differ.
    """
    print(visible(_report(install_alfworld(archives, base_url=base_url, force=force), force)))


def answers(
    data: Annotated[str, tyro.conf.arg(metavar="FILE_FOLDER_OR_NAME")],
    /,
    kind: Kind = "math",
    split: str | None = None,
    columns: str | None = None,
    limit: int | None = None,
    show: int = 10,
) -> None:
    """Check that the grader accepts each gold answer in its ordinary spellings, and rejects wrong answers.

    The exit status is 2 if any question fails.

    Args:
        data: A question file, a folder of them, or a set's name.
        kind: The environment that will play it: Math-v0, SearchQA-v0 or VideoQA-v0.
        split: The split to check. By default, all of a file, or the training split of a folder.
        columns: Which column plays which part, as for the environment.
        limit: Check this many rows, evenly spread, not all.
        show: The number of rows that are listed for each fault.
    """
    report = check_answers(data, kind, split, columns, limit)
    print(visible("\n".join(_answer_lines(report, show))))
    if faulty := {finding.task_id for finding in report.findings}:
        raise InputError(f"Rows whose gold is not graded as expected: {len(faulty):,} of {report.checked:,}.")


def clips(
    folder: Annotated[Path, tyro.conf.arg(metavar="FOLDER")],
    /,
    count: int = 100,
    splits: str = "train,valid,test",
    levels: str = "seen,both,where",
    frame_size: int = FRAME_SIZE,
) -> None:
    """Write generated clips as MP4 files, with a question file for each split.

    Args:
        folder: A new or empty folder.
        count: The number of clips in each split.
        splits: The splits to write.
        levels: The levels of the questions.
        frame_size: The side of the picture, in pixels.
    """
    written = write_clips(folder, count, splits, levels, frame_size, progress=True)
    print(
        visible(f"Written to {written}. To use the clips: --env agentgym/VideoQA-v0 --env-arg data={folder}")
    )


def check(
    data: Annotated[Path, tyro.conf.arg(metavar="FILE_OR_FOLDER")],
    /,
    split: str | None = None,
    media_root: Path | None = None,
    modalities: str = "video,audio",
    max_seconds: float = MAX_SECONDS,
    thorough: bool = False,
) -> None:
    """List the missing and broken media of a question file. The exit status is 2 if there are any.

    Args:
        data: A question file, or a folder of them.
        split: The one split to check. By default, all of them.
        media_root: The folder that relative names start from. By default, the question file's.
        modalities: Which of video and audio are needed.
        max_seconds: The longest clip that is accepted.
        thorough: Decode each clip as an episode does, which also finds damage in the middle of a file.
    """

    def environment(split: str | None) -> VideoQAEnv:
        return VideoQAEnv(data, split, modalities=modalities, max_seconds=max_seconds, media_root=media_root)

    splits = [split] if split else list(dict.fromkeys(environment(None).metadata["splits"].values()))
    broken = 0
    for name in splits or [None]:
        report = environment(name).media_report(thorough)
        found = report.listing() if report.faults else f"{report.questions:,} questions, and no broken media."
        print(visible(f"{name or data}: {found}"))
        if report.soundless:
            print(f"  {report.soundless:,} of the questions have no sound track.")
        broken += len(report.broken)
    if broken:
        raise InputError(
            f"Questions with missing or broken media: {broken:,}. If the clips are in another folder, give "
            "--media-root. To train or evaluate without these questions: --env-arg skip_broken=true"
        )


def main(argv: list[str]) -> None:
    subcommands: dict[str, Callable[..., None]] = {"answers": answers, "clips": clips, "check": check}
    config = (tyro.conf.FlagCreatePairsOff,)
    if argv and argv[0] in subcommands:
        tyro.cli(subcommands[argv[0]], prog=f"agentgym data {argv[0]}", args=argv[1:], config=config)
    else:
        tyro.cli(install_data, prog="agentgym data", args=argv, config=config)


def _report(installed: Installation, force: bool) -> str:
    lines = [f"{installed.folder} holds {sum(installed.games.values()):,} game files."]
    lines += [f"  {split:<14}{count:>6,}" for split, count in installed.games.items()]
    if not installed.games:
        lines.append("The games themselves are in the tw-pddl archive. Add that one too.")
    if not installed.unpacked:
        lines.append("Nothing was downloaded. To download the official archives even so, add --force.")
    if installed.differing:
        fate = "replaced" if force else "kept (--force replaces them)"
        lines.append(f"Files already there with other contents: {installed.differing:,}, {fate}.")
    if os.environ.get("ALFWORLD_DATA"):
        lines.append("ALFWORLD_DATA is set, and is read in place of this cache until you unset it.")
    return "\n".join(lines)


def _answer_lines(report: AnswerReport, show: int) -> list[str]:
    gold, share = report.commonest
    lines = [
        f"Checked {report.checked:,} of {report.questions:,} questions.",
        f"Golds by kind: {', '.join(f'{kind} {count:,}' for kind, count in report.kinds.items())}.",
        f"The commonest gold is {_quoted(gold)}, in {share:.1%} of the questions.",
        f"Columns that the model is not shown: {', '.join(map(_quoted, report.unshown)) or 'none'}.",
    ]
    for fault, count in Counter(finding.fault for finding in report.findings).items():
        lines.append(f"\nThe gold {fault}: {count:,}")
        for found in [finding for finding in report.findings if finding.fault == fault][: max(show, 0)]:
            reply = f" against {_quoted(found.reply)}" if found.reply else ""
            lines.append(f"  {_quoted(found.task_id)}: {_quoted(found.gold)}{reply}")
    if not report.findings:
        lines.append("Every gold scores in its ordinary spellings, and refuses others.")
    return lines


def _quoted(text: str) -> str:
    text = " ".join(text.split())
    return f'"{text[:_LONGEST_TEXT]}{"..." if len(text) > _LONGEST_TEXT else ""}"'
