"""Building an index folder, in steps that resume after an interruption."""

import os
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import get_args

import numpy as np
from rich.progress import Progress

from agentgym.common.files import PARTIAL_SUFFIX, file_sha256, write_atomic
from agentgym.common.locks import LOCK_FILE, locked
from agentgym.common.progress import count_progress
from agentgym.errors import InputError, check_known, require
from agentgym.questions.passages import read_passages
from agentgym.questions.records import Passage
from agentgym.retrieval.bm25 import BM25_FILES, write_bm25
from agentgym.retrieval.encoder import SMALL_ENCODER, E5Encoder, encoder_name
from agentgym.retrieval.folders import MANIFEST, UNFINISHED, VECTORS_FILE, IndexType, Manifest, read_manifest
from agentgym.retrieval.splitting import PASSAGE_CHARACTERS, checked_limit, split_passages
from agentgym.retrieval.storage import LISTS_SUFFIX, save_array
from agentgym.retrieval.stores import OFFSETS_FILE, PASSAGES_FILE, MemoryStore, Store, open_store, write_store
from agentgym.retrieval.vector_files import MIN_IVFPQ_PASSAGES, write_vector_index

Source = Path | tuple[Passage, ...]  # a corpus file, or its passages

SHARD_PASSAGES = 2048
_PASSAGES_PER_STEP = 256
_PLAN, _COMPLETE = "plan.json", "complete"
_LISTS_FILE = Path(VECTORS_FILE).with_suffix(LISTS_SUFFIX).name
_FILES_BY_TYPE = {"bm25": BM25_FILES, "ivfpq": (VECTORS_FILE, _LISTS_FILE)}


def build_index(
    corpus: str | os.PathLike[str] | tuple[Passage, ...],
    out: str | os.PathLike[str],
    type: IndexType = "bm25",
    *,
    encoder: str | None = None,
    overwrite: bool = False,
    show_progress: bool = False,
    passage_characters: int | None = None,
) -> bool:
    """Index `corpus` into the folder `out`. Return False if that very index was already there.

    An unfinished build of the same index is resumed. Any other index in `out` is replaced only with
    `overwrite`, and stays usable until the new one is complete.

    A passage over `passage_characters` is split, and 0 keeps all whole. By default the limit is 1,000,
    or without `overwrite` that of the index which `out` already holds, finished or not.
    """
    check_known("index type", type, get_args(IndexType))
    if type == "bm25" and encoder:
        raise InputError("BM25 has no encoder. For a dense index, choose the type flat, hnsw or ivfpq.")
    source = corpus if isinstance(corpus, tuple) else Path(corpus).expanduser()
    folder = Path(out).expanduser()
    _check_destination(folder)
    name = None if type == "bm25" else encoder_name(encoder or SMALL_ENCODER)
    limit = _passage_limit(passage_characters, folder, overwrite)
    plan = Manifest(type=type, encoder=name, corpus=_digest(source), passage_characters=limit)
    work, started = folder / UNFINISHED, folder / UNFINISHED / _PLAN
    with locked(folder / LOCK_FILE, f"building an index in {folder}"):
        if (folder / MANIFEST).exists() and not overwrite:
            _check_same(folder / MANIFEST, plan, f"{folder} already holds an index")
            if not started.exists():
                shutil.rmtree(work, ignore_errors=True)  # left by a kill during the last step
            return False
        if started.exists():
            try:
                _check_same(started, plan, f"The unfinished index in {folder} cannot resume: it was started")
            except InputError:
                if not overwrite:
                    raise
                started.unlink()
        if not started.exists() or not (work / _COMPLETE).exists():
            _build(source, plan, work, show_progress)
        _publish(plan, work, folder)
    return True


def _passage_limit(asked: int | None, folder: Path, overwrite: bool) -> int:
    if asked is not None:
        return checked_limit(asked)
    for path in (folder / MANIFEST, folder / UNFINISHED / _PLAN):
        if path.exists() and not overwrite:
            return read_manifest(path).passage_characters
    return PASSAGE_CHARACTERS


def _build(source: Source, plan: Manifest, work: Path, show_progress: bool) -> None:
    encoder = None
    if plan.encoder:
        require("faiss", "search")  # fail now, not after the embedding
        encoder = E5Encoder(plan.encoder)
    with count_progress(show_progress) as progress:
        if not (work / _PLAN).exists():
            _begin(source if isinstance(source, tuple) else read_passages(source), plan, work, progress)
        for leftover in work.glob(f".*{PARTIAL_SUFFIX}"):
            leftover.unlink()
        store = open_store(work)
        if encoder:
            shards = _embed(store, encoder, work, progress)
            write_vector_index(plan.type, shards, work / VECTORS_FILE, progress)
        else:
            write_bm25(store, work, work, progress)
    (work / _COMPLETE).touch()


def _begin(passages: Iterable[Passage], plan: Manifest, work: Path, progress: Progress) -> None:
    """Copy the passages. The plan is recorded only then, so a corrected corpus is not refused as changed."""
    shutil.rmtree(work, ignore_errors=True)
    work.mkdir()
    pieces = split_passages(passages, plan.passage_characters)
    write_store(progress.track(pieces, description="Reading passages"), work)
    if plan.type == "ivfpq" and len(open_store(work)) < MIN_IVFPQ_PASSAGES:
        raise InputError(
            f"An ivfpq index needs {MIN_IVFPQ_PASSAGES:,} passages to train on. Use the type flat."
        )
    write_atomic(work / _PLAN, plan.model_dump_json(indent=2))


def _embed(store: Store, encoder: E5Encoder, work: Path, progress: Progress) -> list[Path]:
    shards = {
        work / f"vectors-{first}.npy": range(len(store))[first : first + SHARD_PASSAGES]
        for first in range(0, len(store), SHARD_PASSAGES)
    }
    missing = {path: rows for path, rows in shards.items() if not path.exists()}
    done = len(store) - sum(map(len, missing.values()))
    bar = progress.add_task("Embedding passages", total=len(store), completed=done)
    for path, rows in missing.items():
        vectors = []
        for first in range(0, len(rows), _PASSAGES_PER_STEP):
            texts = [store[row].contents for row in rows[first : first + _PASSAGES_PER_STEP]]
            vectors.append(encoder.encode(texts, "passage"))
            progress.advance(bar, len(texts))
        save_array(path, np.concatenate(vectors))
    return list(shards)


def _publish(plan: Manifest, work: Path, folder: Path) -> None:
    """Move the finished files into `folder`, the manifest last. Safe to repeat after a kill."""
    (folder / MANIFEST).unlink(missing_ok=True)
    used = (PASSAGES_FILE, OFFSETS_FILE, *_FILES_BY_TYPE.get(plan.type, [VECTORS_FILE]))
    for name in (PASSAGES_FILE, OFFSETS_FILE, VECTORS_FILE, _LISTS_FILE, *BM25_FILES):
        if name not in used:
            (folder / name).unlink(missing_ok=True)
        elif (work / name).exists():
            (work / name).replace(folder / name)
    (work / _PLAN).replace(folder / MANIFEST)
    shutil.rmtree(work)


def _check_destination(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. An index needs a folder.")
    names = {path.name for path in folder.iterdir()} - {LOCK_FILE, "lost+found"} if folder.exists() else set()
    if names and not names & {MANIFEST, UNFINISHED}:
        raise InputError(f"{folder} holds other files. Choose a new or empty folder for the index.")


def _check_same(path: Path, plan: Manifest, situation: str) -> None:
    old = read_manifest(path)
    differences = {
        "corpus": "another corpus, or another version of it",
        "type": f"the type {old.type}",
        "encoder": f"the encoder {old.encoder}",
        "passage_characters": f"--passage-characters {old.passage_characters}",
    }
    for field, difference in differences.items():
        if getattr(old, field) != getattr(plan, field):
            raise InputError(f"{situation} with {difference}. Add --overwrite, or choose another folder.")


def _digest(source: Source) -> str:
    if isinstance(source, tuple):
        return MemoryStore(source).digest
    if not source.is_file():
        raise InputError(f"There is no corpus file at {source}.")
    return file_sha256(source)
