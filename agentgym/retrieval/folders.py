"""Index folders: their manifest, and opening one."""

import json
from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Literal

import pydantic

from agentgym.common.files import read_text
from agentgym.errors import InputError, explaining
from agentgym.questions.records import Passage
from agentgym.retrieval.base import Retriever
from agentgym.retrieval.bm25 import open_bm25
from agentgym.retrieval.dense import open_dense
from agentgym.retrieval.encoder import encoder_name
from agentgym.retrieval.splitting import KEEP_WHOLE
from agentgym.retrieval.stores import open_store

FORMAT_VERSION = 1  # covers the files, the shard sizes, BM25's terms and the way vectors are made
MANIFEST, VECTORS_FILE, UNFINISHED = "agentgym-index.json", "vectors.faiss", "unfinished-index"
_REBUILD = "Run agentgym index again with --overwrite."
_DAMAGE = (OSError, ValueError, EOFError, TypeError)

IndexType = Literal["bm25", "flat", "hnsw", "ivfpq"]


class Manifest(pydantic.BaseModel, frozen=True):
    """What an index is built from. Equal manifests give equal indexes."""

    format_version: int = FORMAT_VERSION
    type: IndexType
    encoder: str | None
    corpus: str  # the SHA-256 of the source
    passage_characters: int = KEEP_WHOLE  # longer passages were split; a manifest may lack it

    @property
    def retriever(self) -> str:
        return "bm25" if self.type == "bm25" else "dense"


def read_manifest(path: Path) -> Manifest:
    try:
        fields = json.loads(read_text(path))
        version = fields["format_version"]
        if version == FORMAT_VERSION:
            return Manifest.model_validate(fields)
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise InputError(f"{path} is damaged. {_REBUILD}") from error
    raise InputError(
        f"{path} has format version {version}, and this release reads {FORMAT_VERSION}. {_REBUILD}"
    )


def folder_manifest(folder: Path) -> Manifest:
    """The manifest of `folder`. Raises InputError if it is unfinished or not an index folder."""
    if (folder / MANIFEST).exists():
        return read_manifest(folder / MANIFEST)
    if (folder / UNFINISHED).exists():
        raise InputError(f"The index in {folder} is unfinished. Run the same agentgym index command again.")
    raise InputError(f"{folder} is not an index folder. Give a corpus file, or a folder from agentgym index.")


def open_folder(folder: Path, retriever: str, encoder: str | None) -> Retriever:
    """The retriever over an index folder, which must fit `retriever` ("bm25" or "dense") and `encoder`."""
    manifest = folder_manifest(folder)
    if retriever != manifest.retriever:
        raise InputError(
            f"{folder} holds a {manifest.type} index, so retriever must be {manifest.retriever!r}."
        )
    # A model's folder can move, so only two hub names are known to differ.
    names = (encoder_name(encoder), manifest.encoder or "") if encoder else ()
    if len(set(names)) > 1 and not any(Path(name).is_absolute() for name in names):
        raise InputError(f"{folder} was built with the encoder {manifest.encoder}, not {encoder}.")
    with _reporting_damage(folder):
        store = open_store(folder)
        if manifest.type == "bm25":
            return open_bm25(store, folder)
        return open_dense(store, folder / VECTORS_FILE, encoder or manifest.encoder)


def folder_passages(folder: Path) -> Iterator[Passage]:
    """The passages of an index folder, without opening its index."""
    folder_manifest(folder)  # raises if there is none
    with _reporting_damage(folder):
        store = open_store(folder)
    return (store[row] for row in range(len(store)))


def _reporting_damage(folder: Path) -> AbstractContextManager[None]:
    return explaining(lambda error: f"The index in {folder} is damaged ({error}). {_REBUILD}", *_DAMAGE)
