"""From the paths that a user gives to named rows, each with the results of its seeds."""

import glob
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path

from agentgym.common.splits import SPLIT_ROLES
from agentgym.errors import InputError
from agentgym.questions.folders import stem
from trainers.storage.results import Result, read_result
from trainers.storage.run_folder import RunFolder
from trainers.storage.stored_runs import StoredRun
from trainers.storage.sweep_folder import SweepFolder, final_evaluation

Source = str | os.PathLike[str]
ResultsByName = dict[str, list[Result]]


@dataclass(frozen=True)
class _Found:
    result: Result
    name: str
    pool: str  # results with the same pool are seeds of one row
    longer_name: str = ""  # for when another row has `name` too
    evaluation: str = ""


def gather(sources: Sequence[Source], apart: bool = False) -> tuple[dict[str, ResultsByName], list[str]]:
    """Read the sources. Returns each evaluation's results by the name of their row, and warnings.

    With `apart`, files on different environments, data or splits are different evaluations.
    """
    warnings: list[str] = []
    entries = [entry for source in sources for entry in _read_source(source, warnings)]
    if not entries:
        raise InputError("There is no finished evaluation to compare.")
    for path, count in Counter(entry.result.path.resolve() for entry in entries).items():
        if count > 1:
            raise InputError(f"{path} is given twice. It would pass for two seeds that agree.")

    if apart:
        entries = _set_apart(list(map(_as_part_of_suite, entries)))
    names = _row_names(entries)
    # A lone file joins the table of a sweep's evaluation on the same tasks.
    named = {_tasks(entry.result): entry.evaluation for entry in reversed(entries) if entry.evaluation}
    tables: dict[str, ResultsByName] = {}
    for entry in entries:
        table = tables.setdefault(entry.evaluation or named.get(_tasks(entry.result), ""), {})
        table.setdefault(names[entry.pool], []).append(entry.result)
    return tables, warnings


def _row_names(entries: list[_Found]) -> dict[str, str]:
    """Each pool's name. Two with the same would be taken for seeds of one method."""
    firsts = {entry.pool: entry for entry in reversed(entries)}
    uses = Counter(entry.name for entry in firsts.values())
    names = {pool: (uses[own.name] > 1 and own.longer_name) or own.name for pool, own in firsts.items()}
    # The file grpo.json may lie beside the run folder grpo.
    uses = Counter(names.values())
    files = {str(entry.result.path) for entry in entries}
    return {pool: pool if uses[name] > 1 and pool in files else name for pool, name in names.items()}


def _as_part_of_suite(entry: _Found) -> _Found:
    """A suite's file, given by itself, is read as it is from its folder."""
    path, suite = entry.result.path, entry.result.recorded.get("suite")
    if entry.evaluation or not (isinstance(suite, dict) and "part" in suite):
        return entry
    entry = replace(entry, evaluation=str(suite["part"]))
    if entry.pool != str(path) or path.stem != entry.evaluation:  # the user has named it
        return entry
    folder = path.resolve().parent
    return replace(entry, name=folder.name, pool=str(folder), longer_name=str(path.parent))


def _set_apart(entries: list[_Found]) -> list[_Found]:
    """Name the unnamed evaluations by what differs between their tasks."""

    def key(entry: _Found) -> str:  # data that has a hash may lie anywhere
        result = entry.result
        return _tasks(result) + ("" if result.recorded.get("data_hash") else subject(result)[1])

    subjects = {key(entry): subject(entry.result) for entry in reversed(entries)}
    # Each question set has its own name for its held-out split, so that alone need not be said.
    differs = [len(set(values)) > 1 for values in zip(*subjects.values(), strict=True)]
    differs[2] = len(set(subjects.values())) > len({own[:2] for own in subjects.values()})
    names = {
        tasks: " ".join(filter(None, compress(own, differs))) or own[0] * any(differs)
        for tasks, own in subjects.items()
    }
    names |= {key(entry): entry.evaluation for entry in reversed(entries) if entry.evaluation}
    return [replace(entry, evaluation=entry.evaluation or names[key(entry)]) for entry in entries]


def subject(result: Result) -> tuple[str, str, str]:
    """Short names for the environment, the data and the split."""
    arguments = result.recorded.get("env_args")
    data = arguments.get("data") if isinstance(arguments, dict) else None
    path = Path(data if isinstance(data, str) else "")
    name = path.parent.name if stem(path) in SPLIT_ROLES and path.parent.name else stem(path)
    return str(result.recorded.get("env") or "").rpartition("/")[2], name, str(result.split or "")


def _read_source(source: Source, warnings: list[str]) -> Iterator[_Found]:
    name, pattern = "", os.fspath(source)
    if isinstance(source, str) and "=" in source and not _paths(source):
        name, _, pattern = source.partition("=")
    if not (paths := _paths(pattern)):
        raise InputError(f"There is no file or folder at {pattern}.")
    for path in paths:
        if SweepFolder(path).index.is_file():
            yield from _read_sweep(SweepFolder(path), name, warnings)
            continue
        for entry in _read_one_model(path, warnings):
            yield replace(entry, name=name, pool=f"named {name}", longer_name="") if name else entry


def _read_one_model(path: Path, warnings: list[str]) -> list[_Found]:
    if not path.is_dir():
        return [_Found(read_result(path), path.stem, str(path), str(path).removesuffix(".json"))]
    if not RunFolder(path).config.is_file():
        return _read_suite(path)
    run = StoredRun(path)
    row = run.algorithm, run.recipe_key, str(path)
    if finals := run.folder.final_evaluation_files():
        return [_Found(read_result(file, run), *row, evaluation) for evaluation, file in finals.items()]
    if not (files := run.folder.evaluation_files()):
        raise InputError(f"The run in {path} has no evaluation. Score its model with `agentgym eval`.")
    if not run.finished:
        warnings.append(f"{path} has not finished. Its evaluation after {max(files)} updates is used.")
    return [_Found(read_result(files[max(files)], run), *row)]


def _read_sweep(folder: SweepFolder, prefix: str, warnings: list[str]) -> Iterator[_Found]:
    contents = folder.read()
    for method, seeds in contents.methods.items():
        name, place = f"{prefix}/{method}" if prefix else method, str(folder.path / method)
        for path in (folder.run(method, seed) for seed in seeds):
            run = StoredRun(path) if RunFolder(path).config.is_file() else None
            files = {evaluation: final_evaluation(path, evaluation) for evaluation in contents.evaluations}
            if not files and run and run.finished and (during := run.folder.evaluation_files()):
                files = {"": during[max(during)]}
            present = {evaluation: file for evaluation, file in files.items() if file.is_file()}
            if not present or present != files:
                warnings.append(f"{path} has not finished, so its row lacks it.")
            for evaluation, file in present.items():
                yield _Found(read_result(file, run), name, place, place, evaluation)


def _read_suite(folder: Path) -> list[_Found]:
    is_model = (folder / "config.json").exists()
    results = [] if is_model else list(map(read_result, sorted(folder.glob("*.json"))))
    if not (results and all("suite" in result.recorded for result in results)):
        advice = f" To compare its files: {folder}/*.json" if results else ""
        raise InputError(f"{folder} is not the folder of a run, a sweep or a suite.{advice}")
    name = folder.resolve().name
    return [_Found(result, name, str(folder), str(folder), result.path.stem) for result in results]


def _paths(pattern: str) -> list[Path]:
    pattern = os.path.expanduser(pattern)
    return list(map(Path, [pattern] if os.path.exists(pattern) else sorted(glob.glob(pattern))))


def _tasks(result: Result) -> str:
    return repr((result.recorded.get("env"), result.split, result.recorded.get("data_hash")))
