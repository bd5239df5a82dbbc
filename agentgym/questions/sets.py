"""The questions of a file, a folder or a named set, read once for all the environments of a process."""

import hashlib
import os
import threading
import warnings
from collections.abc import Collection, Hashable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import get_args

from agentgym.common.splits import SPLIT_ROLES, choose_split, hashed_split, roles_of
from agentgym.errors import InputError, check_known, unknown
from agentgym.questions import hub
from agentgym.questions.contents import Source, read_questions
from agentgym.questions.fields.reading import Reading
from agentgym.questions.fields.roles import Columns, Kind, Roles, chosen_roles
from agentgym.questions.folders import Folder, read_folder, stem
from agentgym.questions.passages import read_passages
from agentgym.questions.records import ClipQuestion, Passage, Question, QuestionSet
from agentgym.readers import limits
from agentgym.readers.streams import FileStamp, stamp

_locks: dict[int, threading.Lock] = {}  # by process, as a forked child may inherit a lock that is held


def load_questions(
    data: str | os.PathLike[str], split: str | None, kind: Kind, columns: Columns = None
) -> QuestionSet:
    """The tasks of one split of `data`: a file, a folder, or the name of a set on the Hugging Face hub.

    `columns` gives columns their roles, as in "question:Frage,context:passage,table".
    """
    chosen = chosen_roles(columns)
    check_known("kind of question", kind, get_args(Kind))
    if not isinstance(data, str | os.PathLike) or not os.fspath(data):
        raise InputError(f"`data` must be a path or the name of a data set, not {data!r}.")
    path = Path(os.path.abspath(os.path.expanduser(data)))
    with _locks.setdefault(os.getpid(), threading.Lock()):
        if os.path.exists(path):
            return _from_disk(path, split, kind, chosen)
        return _from_hub(os.fspath(data), split, kind, chosen)


def hub_splits(data: object) -> dict[str, str] | None:
    """Each role's split if `data` names a set on the hub, and else None. Nothing is downloaded."""
    found = hub.find_set(data) if isinstance(data, str) and not os.path.exists(data) else None
    return roles_of(found.files) if found else None


def _from_disk(path: Path, split: str | None, kind: Kind, chosen: Roles) -> QuestionSet:
    folder = read_folder(stamp(path), chosen) if path.is_dir() else Folder(single=path)
    corpus = stamp(folder.corpus) if folder.corpus and kind == "search" else None
    if folder.single:
        source = Source((stamp(folder.single),), kind, stem(folder.single), chosen)
        return _question_set(source, (), corpus, part=None if split is None else str(split))
    name = choose_split(split, folder.splits, path)
    source = Source(tuple(map(stamp, folder.splits[name])), kind, name, chosen)
    return _question_set(source, tuple(folder.splits), corpus)


def _from_hub(data: str, split: str | None, kind: Kind, chosen: Roles) -> QuestionSet:
    if (found := hub.find_set(data)) is None:
        names = [name for name, known in hub.HUB_SETS.items() if known.kind == kind]
        if not names:
            raise InputError(f"No such file or folder: {data}.")
        if "." in data or "/" in data or os.sep in data:
            raise InputError(f"No such file or folder: {data}. Sets by name are: {', '.join(names)}.")
        raise unknown("file, folder or data set", data, names)
    if found.kind != kind:
        raise InputError(
            f"{data} is a set of {found.kind} questions, and this environment takes {kind} ones."
        )
    name = choose_split(split, found.files, data)
    source = Source((stamp(hub.download(found, name)),), kind, name, chosen, found.name)
    return _question_set(source, tuple(found.files), None)


@lru_cache(maxsize=4)
def _small_corpus(corpus: FileStamp) -> tuple[Passage, ...]:
    """Its passages, or none if they are too many to hold in memory."""
    passages, size = [], 0
    if corpus.size > limits.CORPUS_BESIDE_QUESTIONS:
        return ()
    for passage in read_passages(corpus.path):
        passages.append(passage)
        if (size := size + len(passage.text)) > limits.CORPUS_BESIDE_QUESTIONS:
            return ()
    return tuple(passages)


def _part(contents: Reading, split: str, path: Path) -> tuple[list[Question], set[str]]:
    """The questions in one split of a single file, and the names of all its splits."""
    names, is_hashed = contents.splits, not any(contents.splits)
    if is_hashed:
        names = [hashed_split(_split_by(question)) for question in contents.questions]
    elif not all(names):
        question = contents.questions[names.index("")]
        raise InputError(f"{path}: the question {question.id!r} has nothing in the `split` column.")
    try:
        name = choose_split(split, set(names), path)
    except InputError as error:
        if not is_hashed:
            raise
        raise InputError(
            f"{error} Its {len(names):,} questions are split 80/10/10 by a hash. With no split, all are used."
        ) from None
    questions = [question for question, own in zip(contents.questions, names, strict=True) if own == name]
    for overlap in _overlaps(contents, names, name, split):
        warnings.warn(f"{path}: {overlap}", stacklevel=2)
    return questions, set(names)


def _overlaps(contents: Reading, names: list[str], name: str, asked: str) -> Iterator[str]:
    """Warnings about questions that the split `name`, requested as `asked`, shares with other splits."""
    roles, count = roles_of(set(names)), names.count(name)
    is_hashed = not any(contents.splits)
    stands_in = SPLIT_ROLES.get(asked.strip().lower()) != SPLIT_ROLES.get(name)
    if roles.get("validation") == name == roles.get("test") and (is_hashed or stands_in):
        cause = f"{len(names):,} are too few to split 80/10/10" if is_hashed else "it has only one of them"
        yield (
            f"its validation and test splits are the same {count:,} question{'s' * (count > 1)}, "
            f"since {cause}. To keep them apart, put train, valid and test in a `split` column."
        )
    if not is_hashed:
        tasks = list(zip(map(_as_shown, contents.questions), names, strict=True))
        others = {task: split for task, split in tasks if split != name}
        shared = [others[task] for task, split in tasks if split == name and task in others]
        if shared:
            also = " or ".join(map(repr, sorted(set(shared))))
            yield f"{len(shared):,} of the {count:,} questions in the split {name!r} are also in {also}."


def _as_shown(question: Question) -> Hashable:
    media = question.media if isinstance(question, ClipQuestion) else None
    return question.context, question.text, question.options, question.pictures, media


def _split_by(question: Question) -> str:
    """The text whose hash picks the split. Questions on one clip share it, so no test clip is trained on."""
    if isinstance(question, ClipQuestion):
        return question.media.picture or question.media.sound
    return question.text


@lru_cache(maxsize=32)
def _question_set(
    source: Source, splits: Collection[str], corpus: FileStamp | None, part: str | None = None
) -> QuestionSet:
    contents = read_questions(source)
    questions = contents.questions
    if part is not None:
        questions, splits = _part(contents, part, source.files[0].path)
    passages = _small_corpus(corpus) if corpus else tuple(contents.passages)
    by_id = {question.id: question for question in questions}
    # The hash is of what was read, so it is the same in any file format or encoding.
    digest = hashlib.sha256()
    for question in by_id.values():
        texts = (question.id, question.text, *question.answers, "", *question.options, "\n")
        digest.update("\0".join(texts).encode(errors="replace"))
        if isinstance(question, ClipQuestion):
            media = question.media
            digest.update(ascii((media.picture, media.sound, media.interval, question.instructions)).encode())
        if question.context or question.pictures:
            pictures = [picture.digest for picture in question.pictures]
            digest.update(ascii((question.context, *pictures)).encode())
    for passage in passages:
        digest.update(f"{passage.contents}\0".encode())
    has_pictures = any(question.pictures for question in contents.questions)
    unshown = tuple(contents.unshown)
    return QuestionSet(by_id, digest.hexdigest(), roles_of(splits), passages, unshown, has_pictures)
