"""Opening a retriever: one per process for equal arguments, however many environments ask."""

import os
import shlex
import sys
import threading
from collections import deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from weakref import WeakValueDictionary

from agentgym.common.locks import locked
from agentgym.errors import InputError, unknown
from agentgym.questions.passages import read_passages
from agentgym.questions.records import Passage
from agentgym.retrieval.base import PerProcess, Retriever
from agentgym.retrieval.bm25 import bm25_in_memory
from agentgym.retrieval.building import Source, build_index
from agentgym.retrieval.dense import open_dense
from agentgym.retrieval.encoder import SMALL_ENCODER, encoder_name
from agentgym.retrieval.folders import FORMAT_VERSION, MANIFEST, VECTORS_FILE, folder_manifest, open_folder
from agentgym.retrieval.remote import RemoteRetriever, endpoint
from agentgym.retrieval.splitting import KEEP_WHOLE, checked_limit, split_passages
from agentgym.retrieval.storage import cache_path, file_stamp
from agentgym.retrieval.stores import MemoryStore, open_json_lines

_in_use: WeakValueDictionary[Hashable, Retriever] = WeakValueDictionary()
_recent: deque[Retriever] = deque(maxlen=4)  # kept alive for environments that are made later
_opening = PerProcess(threading.Lock)
MAX_PASSAGES = {"bm25": 200_000, "dense": 20_000}
MAX_FILE_BYTES = 256 * 10**6


@dataclass(frozen=True)
class _ByIdentity:
    """A key that avoids hashing every passage. It holds them, so that nothing else can take their id."""

    address: int
    passages: tuple[Passage, ...] = field(compare=False)


def open_retriever(
    retriever: str,
    corpus: str | os.PathLike[str] | tuple[Passage, ...] | None,
    *,
    index: str | os.PathLike[str] | None = None,
    encoder: str | None = None,
    timeout: float = 30.0,
    retries: int = 3,
    passage_characters: int = KEEP_WHOLE,
) -> Retriever:
    """Return the process's retriever for these arguments, opening it on the first call.

    Args:
        retriever: "bm25", "dense", or the URL of a Search-R1 server, which has its own corpus.
        corpus: A corpus file, a folder made by `agentgym index`, or passages (compared by identity).
        index: An existing faiss file whose vectors are the rows of the JSON Lines file `corpus`.
        encoder: The E5 model of dense search, as a hub name or a folder.
        timeout: Seconds that a server has for one request.
        retries: How often a failed request is repeated.
        passage_characters: Longer passages are split, if the corpus is indexed here. 0 keeps them whole.
    """
    is_url = isinstance(retriever, str) and "://" in retriever
    if not is_url and retriever not in ("bm25", "dense"):
        raise unknown("retriever", retriever, ("bm25", "dense", "http://HOST:PORT"))
    if retriever != "dense" and (index is not None or encoder is not None):
        raise InputError('An index file or an encoder needs the retriever "dense".')
    if is_url:
        url = endpoint(retriever)
        return _shared((str(url), timeout, retries), lambda: RemoteRetriever(url, timeout, retries))
    if index is not None:
        return _existing_index(Path(index).expanduser(), corpus, encoder)
    limit = checked_limit(passage_characters)
    if isinstance(corpus, tuple):
        key: Hashable = (retriever, _ByIdentity(id(corpus), corpus), encoder, limit)
        return _shared(key, lambda: index_on_the_fly(retriever, corpus, encoder, limit))
    if not isinstance(corpus, str | os.PathLike):
        raise InputError(f"{retriever} search needs a corpus: a file, or a folder made by agentgym index.")
    path = Path(corpus).expanduser()
    if path.is_dir():
        folder_manifest(path)  # raises if there is none
        key = (retriever, file_stamp(path / MANIFEST), encoder)
        return _shared(key, lambda: open_folder(path, retriever, encoder))
    key = (retriever, file_stamp(path), encoder, limit)
    return _shared(key, lambda: index_on_the_fly(retriever, path, encoder, limit))


def _existing_index(index: Path, corpus: object, encoder: str | None) -> Retriever:
    if index.is_dir():
        raise InputError(
            f"index takes a faiss file. Give a folder made by agentgym index, {index}, as the corpus."
        )
    if not isinstance(corpus, str | os.PathLike):
        raise InputError(f"{index} needs a corpus: the JSON Lines file that it was built from.")
    path = Path(corpus).expanduser()
    key = (file_stamp(index), file_stamp(path), encoder)
    return _shared(key, lambda: open_dense(open_json_lines(path), index, encoder))


def _shared(key: Hashable, make: Callable[[], Retriever]) -> Retriever:
    if (found := _in_use.get(key)) is None:
        with _opening.get():
            if (found := _in_use.get(key)) is None:
                found = _in_use[key] = make()
                _recent.append(found)
    return found


def index_on_the_fly(
    retriever: str, corpus: Source, encoder: str | None, passage_characters: int = KEEP_WHOLE
) -> Retriever:
    """Index a small corpus now: for BM25 in memory, and for dense search in the cache."""
    store = MemoryStore(tuple(split_passages(_small_corpus(retriever, corpus), passage_characters)))
    if retriever == "bm25":
        return bm25_in_memory(store)
    name = encoder_name(encoder or SMALL_ENCODER)
    return open_dense(store, _cached_vectors(store, name), name)


def _small_corpus(retriever: str, corpus: Source) -> tuple[Passage, ...]:
    limit = MAX_PASSAGES[retriever]
    if isinstance(corpus, Path) and corpus.stat().st_size > MAX_FILE_BYTES:
        raise _too_large(retriever, corpus, f"{MAX_FILE_BYTES // 10**6} MB")
    passages = corpus if isinstance(corpus, tuple) else tuple(islice(read_passages(corpus), limit + 1))
    # Passages that are already in memory cost BM25 little more.
    if len(passages) > limit and (isinstance(corpus, Path) or retriever == "dense"):
        raise _too_large(retriever, corpus, f"{limit:,} passages")
    if not passages:
        raise InputError("The corpus has no passages.")
    return passages


def _too_large(retriever: str, corpus: Source, limit: str) -> InputError:
    file = shlex.quote(str(corpus)) if isinstance(corpus, Path) else "CORPUS_FILE"
    command = f"agentgym index {file} --out DIR" + (" --type flat" if retriever == "dense" else "")
    return InputError(
        f"The corpus has over {limit}, too much to index at each start for {retriever} search. "
        f"Run `{command}` once, and give DIR as the corpus."
    )


def _cached_vectors(store: MemoryStore, encoder: str) -> Path:
    weights = [file_stamp(path) for path in sorted(Path(encoder).glob("*.safetensors"))]
    folder = cache_path(FORMAT_VERSION, store.digest, encoder, weights)
    if not (folder / MANIFEST).exists():
        with locked(folder.with_suffix(".lock"), "embedding this corpus", wait=True):
            build_index(
                store.passages,
                folder,
                "flat",
                encoder=encoder,
                show_progress=sys.stderr.isatty(),
                passage_characters=KEEP_WHOLE,  # the vectors must be the rows of `store`
            )
    return folder / VECTORS_FILE
