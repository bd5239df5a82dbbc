"""Queries a second and memory of each index type, and of many environments on one index.

    python benchmarks/retrieval.py [--sizes 100000 1000000]

Text and vectors are synthetic, and no encoder runs, so the dense rates are those of the index alone.
Each build and each search case has a fresh process. Linux only: memory is read from /proc.
"""

import argparse
import json
import multiprocessing
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from agentgym.common.progress import count_progress
from agentgym.retrieval.base import Retriever
from agentgym.retrieval.building import SHARD_PASSAGES, build_index
from agentgym.retrieval.dense import DenseRetriever, VectorIndex
from agentgym.retrieval.shared import open_retriever
from agentgym.retrieval.stores import open_store
from agentgym.retrieval.vector_files import MIN_IVFPQ_PASSAGES, write_vector_index

PASSAGE_WORDS, QUERY_WORDS, VOCABULARY = 16, 4, 200_000
WIDTH, LATENT_WIDTH = 96, 16
QUERIES, TOP_K, THREADS, SECONDS = 256, 3, 64, 1.5


def texts(count: int, words: int, rng: np.random.Generator) -> list[str]:
    """Words by Zipf's law, without the 30 commonest, which would be stop words."""
    ranks = np.exp(rng.uniform(np.log(30), np.log(VOCABULARY), (count, words))).astype(int)
    return ["w" + " w".join(map(str, row)) for row in ranks.tolist()]


def vectors(count: int, rng: np.random.Generator) -> np.ndarray:
    """Unit vectors in a subspace: like embeddings, and unlike noise, they have near neighbours."""
    basis = np.random.default_rng(0).standard_normal((LATENT_WIDTH, WIDTH), np.float32)
    points = rng.standard_normal((count, LATENT_WIDTH), np.float32) @ basis
    return points / np.linalg.norm(points, axis=1, keepdims=True)


def queries() -> list[str]:
    return texts(QUERIES, QUERY_WORDS, np.random.default_rng(2))


class LookupEncoder:
    name, width = "synthetic", WIDTH

    def __init__(self) -> None:
        self._vectors = dict(zip(queries(), vectors(QUERIES, np.random.default_rng(3)), strict=True))

    def encode(self, texts: Sequence[str], role: str) -> np.ndarray:
        return np.stack([self._vectors[text] for text in texts])


def write_data(folder: Path, size: int) -> None:
    rng = np.random.default_rng(1)
    with (folder / "corpus.jsonl").open("w") as corpus:
        for first in range(0, size, SHARD_PASSAGES):
            count = min(SHARD_PASSAGES, size - first)
            np.save(folder / f"vectors-{first}.npy", vectors(count, rng))
            for row, text in enumerate(texts(count, PASSAGE_WORDS, rng), first):
                corpus.write(json.dumps({"id": str(row), "contents": f'"t{row}"\n{text}'}) + "\n")
    rows = (json.dumps({"question": query, "answer": "w30"}) + "\n" for query in queries())
    (folder / "questions.jsonl").write_text("".join(rows))


def build(folder: Path, size: int, kind: str) -> dict[str, Any]:
    start = time.perf_counter()
    if kind == "bm25":
        build_index(folder / "corpus.jsonl", folder / kind)
        files = list((folder / kind).glob("*.npy"))
    else:
        shards = [folder / f"vectors-{first}.npy" for first in range(0, size, SHARD_PASSAGES)]
        write_vector_index(kind, shards, folder / kind, count_progress(False))
        files = list(folder.glob(f"{kind}*"))
    return {"seconds": time.perf_counter() - start, "disk": sum(file.stat().st_size for file in files) / 1e6}


def rate(retriever: Retriever, threads: int) -> float:
    asked, start = queries(), time.perf_counter()

    def ask(thread: int) -> int:
        own, done = asked[thread::threads], 0  # equal queries in a batch would be searched only once
        while time.perf_counter() < start + SECONDS:
            retriever.search(own[done % len(own)], TOP_K)
            done += 1
        return done

    with ThreadPoolExecutor(threads) as pool:
        return sum(pool.map(ask, range(threads))) / (time.perf_counter() - start)


def search(folder: Path, kind: str) -> dict[str, Any]:
    if kind == "bm25":
        retriever = open_retriever("bm25", folder / "bm25")
    else:
        retriever = DenseRetriever(open_store(folder / "bm25"), VectorIndex(folder / kind), LookupEncoder())
    found = [{hit.passage.id for hit in hits} for hits in retriever.search_many(queries(), TOP_K)]
    return {"found": found, "alone": rate(retriever, 1), "together": rate(retriever, THREADS)}


def environments(folder: Path, corpus: str, count: int) -> dict[str, Any]:
    """`count` environments make all the queries between them."""
    options = {"data": folder / "questions.jsonl", "corpus": folder / corpus, "top_k": TOP_K}
    envs, asked = (
        [gym.make("agentgym/SearchQA-v0", retriever="bm25", **options) for _ in range(count)],
        queries(),
    )

    def play(number: int) -> None:
        for query in asked[number::count]:
            envs[number].reset(seed=0)
            envs[number].step(f"<search>{query}</search>")

    with ThreadPoolExecutor(count) as pool:
        list(pool.map(play, range(count)))
    return {}


def with_peak_memory(case: Callable[..., dict[str, Any]], *args: Any) -> dict[str, Any]:
    """The kernel keeps a peak only for the sum of private and mapped pages, so each is sampled."""
    peaks, over = {"RssAnon": 0.0, "RssFile": 0.0}, threading.Event()

    def watch() -> None:
        while not over.wait(0.02):
            sample()

    def sample() -> None:
        status = Path("/proc/self/status").read_text()
        for name in peaks:
            peaks[name] = max(peaks[name], int(status.split(f"{name}:")[1].split()[0]) * 1024 / 1e6)

    threading.Thread(target=watch, daemon=True).start()
    result = case(*args)
    over.set()
    sample()
    return {**result, "private": peaks["RssAnon"], "mapped": peaks["RssFile"]}


def in_fresh_process(case: Callable[..., dict[str, Any]], *args: Any) -> dict[str, Any]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(with_peak_memory, case, *args).result()


def print_row(*cells: Any) -> None:
    print(
        "|", " | ".join(cell if isinstance(cell, str) else f"{cell:,.0f}" for cell in cells), "|", flush=True
    )


def print_heading(*names: str) -> None:
    print()
    print_row(*names)
    print_row(*["---"] * len(names))


def report_indexes(folder: Path, size: int, kinds: list[str]) -> None:
    exact = []
    for kind in kinds:
        built, run = in_fresh_process(build, folder, size, kind), in_fresh_process(search, folder, kind)
        if kind in ("bm25", "flat"):
            exact, recall = run["found"], "exact"
        else:
            shared = sum(len(ours & best) for ours, best in zip(run["found"], exact, strict=True))
            recall = f"{shared / (QUERIES * TOP_K):.0%}"
        building = built["seconds"], built["private"], built["disk"]
        print_row(size, kind, *building, run["alone"], run["together"], recall, run["private"], run["mapped"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--sizes", type=int, nargs="+", default=[100_000, 1_000_000], help="passages")
    parser.add_argument("--hnsw-limit", type=int, default=100_000, help="the largest HNSW index to build")
    parser.add_argument("--scratch", help="where to put the files: on a disk, with 2 GB a million passages")
    options = parser.parse_args()
    sizes = sorted(set(options.sizes))
    if sizes[0] < MIN_IVFPQ_PASSAGES:
        parser.error(f"each size must be at least {MIN_IVFPQ_PASSAGES}")

    print(f"Passages of {PASSAGE_WORDS} words, vectors {WIDTH} wide, top {TOP_K}. Memory is the peak, in MB.")
    building = "build (s)", "build: private", "index on disk"
    rates = "queries/s, 1 thread", f"queries/s, {THREADS} threads"
    print_heading("passages", "index", *building, *rates, "recall", "search: private", "search: mapped")
    with tempfile.TemporaryDirectory(dir=options.scratch) as scratch:
        folders = {size: Path(scratch, str(size)) for size in sizes}
        for size, folder in folders.items():
            folder.mkdir()
            write_data(folder, size)
            report_indexes(folder, size, ["bm25", "flat", *["hnsw"] * (size <= options.hnsw_limit), "ivfpq"])

        print_heading("passages", "BM25 index", "environments", "private", "mapped")
        for size, name, corpus in ((sizes[0], "in memory", "corpus.jsonl"), (sizes[-1], "folder", "bm25")):
            for count in (1, THREADS):
                run = in_fresh_process(environments, folders[size], corpus, count)
                print_row(size, name, count, run["private"], run["mapped"])


if __name__ == "__main__":
    main()
