"""Dense search: the encoder, the three index types, and Search-R1's own files."""

import gzip
import io
import multiprocessing
import re
import subprocess
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from retrieval_kit import (
    ODD_QUERIES,
    contents_of,
    ids,
    invented_passages,
    invented_queries,
    write_corpus,
    write_tiny_encoder,
)

from agentgym.common.progress import count_progress
from agentgym.errors import EnvError, InputError
from agentgym.questions.passages import read_passages
from agentgym.retrieval import building, vector_files
from agentgym.retrieval.building import build_index
from agentgym.retrieval.dense import VectorIndex
from agentgym.retrieval.encoder import SMALL_ENCODER, E5Encoder
from agentgym.retrieval.shared import open_retriever

faiss = pytest.importorskip("faiss")
torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

PASSAGES = invented_passages(1000)
FEW = PASSAGES[:40]
QUERIES = invented_queries(40)


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return write_tiny_encoder(tmp_path_factory.mktemp("encoder"))


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("AGENTGYM_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(building, "SHARD_PASSAGES", 300)
    return tmp_path / "cache"


def plain_e5(name, texts):
    """The model card's recipe."""
    batch = transformers.AutoTokenizer.from_pretrained(name)(
        texts, max_length=256, truncation=True, padding=True, return_tensors="pt"
    )
    with torch.no_grad():
        states = transformers.AutoModel.from_pretrained(name)(**batch).last_hidden_state
    means = torch.stack(
        [rows[mask == 1].mean(0) for rows, mask in zip(states, batch["attention_mask"], strict=True)]
    )
    return (means / means.norm(dim=1, keepdim=True)).numpy()


def unit_vectors(count, width, seed=0):
    vectors = np.random.default_rng(seed).standard_normal((count, width), np.float32)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def write_index(kind, vectors, folder):
    shards = [folder / f"vectors-{number}.npy" for number in range(3)]
    for shard, part in zip(shards, np.array_split(vectors, 3), strict=True):
        np.save(shard, part)
    vector_files.write_vector_index(kind, shards, folder / "index.faiss", count_progress(False))
    return folder / "index.faiss"


def search_r1_files(folder, passages, vectors, spec="Flat"):
    folder.mkdir()
    index = faiss.index_factory(vectors.shape[1], spec, faiss.METRIC_INNER_PRODUCT)
    index.train(vectors)
    index.add(vectors)
    faiss.write_index(index, str(folder / "e5_Flat.index"))
    return {"corpus": write_corpus(folder / "wiki.jsonl", passages), "index": folder / "e5_Flat.index"}


def test_flat_search_equals_brute_force(encoder):
    queries = [*QUERIES, "w3 w4 " * 200]  # the last is cut to 256 tokens
    vectors = plain_e5(encoder, [f"passage: {passage.contents}" for passage in PASSAGES])
    scores = plain_e5(encoder, [f"query: {query}" for query in queries]).astype(float) @ vectors.T
    found = open_retriever("dense", PASSAGES, encoder=encoder).search_many(queries, 5)
    for hits, row in zip(found, scores, strict=True):
        best = np.argsort(-row)[:5]
        assert [hit.passage for hit in hits] == [PASSAGES[number] for number in best]
        assert [hit.score for hit in hits] == pytest.approx(row[best], abs=1e-5)


def test_real_e5_opens_search_r1s_example_by_its_width(shared_data, tmp_path):
    example, corpus = shared_data / "searchqa" / "search_r1_example" / "corpus.jsonl", tmp_path / "four.jsonl"
    corpus.write_bytes(b"".join(example.read_bytes().splitlines(keepends=True)[:4]))
    passages = tuple(read_passages(corpus))
    vectors = plain_e5(SMALL_ENCODER, [f"passage: {passage.contents}" for passage in passages])
    index = search_r1_files(tmp_path / "theirs", passages, vectors)["index"]
    retriever = open_retriever("dense", corpus, index=index)
    query = "which Genentech lobbyist began as a White House intern"
    hits = retriever.search(query, 3)
    assert hits[0].passage.title == "Evan Morris"
    expected = np.sort(vectors @ plain_e5(SMALL_ENCODER, [f"query: {query}"])[0])[::-1][:3]
    assert [hit.score for hit in hits] == pytest.approx(expected, abs=1e-5)
    assert (
        retriever.describe().items() >= {"kind": "dense", "encoder": SMALL_ENCODER, "index": "flat"}.items()
    )


@pytest.mark.parametrize("kind", ["flat", "hnsw", "ivfpq"])
def test_a_folder_resumes_to_the_same_index_and_answers_alike_in_any_batch(
    kind, encoder, tmp_path, monkeypatch
):
    build_index(PASSAGES, tmp_path / "whole", kind, encoder=encoder)
    encode, embedded = E5Encoder.encode, []

    def interrupted_once(self, texts, role):
        embedded.append(len(texts))
        if len(embedded) == 5:
            raise KeyboardInterrupt
        return encode(self, texts, role)

    with monkeypatch.context() as patch:
        patch.setattr(E5Encoder, "encode", interrupted_once)
        with pytest.raises(KeyboardInterrupt):
            build_index(PASSAGES, tmp_path / "resumed", kind, encoder=encoder)
        with pytest.raises(InputError, match=f"cannot resume.*the encoder {encoder}"):
            build_index(PASSAGES, tmp_path / "resumed", kind)
        build_index(PASSAGES, tmp_path / "resumed", kind, encoder=encoder)
    assert sum(embedded[5:]) == 400
    assert contents_of(tmp_path / "resumed") == contents_of(tmp_path / "whole")

    retriever = open_retriever("dense", tmp_path / "resumed")
    assert retriever.describe().items() >= {"index": kind, "encoder": encoder, "passages": 1000}.items()
    alone = [retriever.search(query, 3) for query in QUERIES]
    with ThreadPoolExecutor(16) as threads:
        assert list(threads.map(lambda query: retriever.search(query, 3), QUERIES)) == alone
    assert retriever.search_many(QUERIES, 3) == alone
    assert [len(hits) for hits in retriever.search_many(ODD_QUERIES, 2)] == [0, 0] + [2] * 7
    everything = ids(retriever.search("w1", 10**9))
    assert (999 if kind == "flat" else 500) < len(set(everything)) == len(everything) <= 1000


@pytest.mark.parametrize("kind", ["flat", "ivfpq"])
def test_a_streamed_file_is_what_faiss_would_write(kind, tmp_path):
    vectors = unit_vectors(70_000 if kind == "ivfpq" else 100, 4)  # over 256 lists need two bytes
    path = write_index(kind, vectors, tmp_path)
    if kind == "flat":
        index, written = faiss.IndexFlatIP(4), path.read_bytes()
    else:
        index, copy = (faiss.deserialize_index(np.load(tmp_path / "trained.npy")) for _ in range(2))
        on_disk = faiss.read_index(str(path), faiss.IO_FLAG_ONDISK_SAME_DIR)
        on_disk.copy_subset_to(copy, faiss.InvertedLists.SUBSET_TYPE_ID_RANGE, 0, len(vectors))
        written = faiss.serialize_index(copy).tobytes()
    for part in np.array_split(vectors, 3):
        index.add(part)
    assert faiss.serialize_index(index).tobytes() == written


def test_an_ivfpq_index_answers_alike_with_its_lists_beside_it_or_inside(tmp_path, capfd):
    vectors = unit_vectors(1000, 8)
    beside = VectorIndex(write_index("ivfpq", vectors, tmp_path))
    index = faiss.deserialize_index(np.load(tmp_path / "trained.npy"))
    index.add(vectors)
    faiss.write_index(index, str(tmp_path / "inside.faiss"))
    assert beside.search(vectors[:50], 5) == VectorIndex(tmp_path / "inside.faiss").search(vectors[:50], 5)
    assert capfd.readouterr().out == ""


def test_an_ivfpq_index_with_short_or_missing_lists_is_refused(tmp_path):
    path, lists = write_index("ivfpq", unit_vectors(1000, 4), tmp_path), tmp_path / "index.faiss-lists"
    lists.write_bytes(lists.read_bytes()[:-1])
    with pytest.raises(InputError, match="damaged"):
        VectorIndex(path)
    lists.unlink()
    with pytest.raises(InputError, match="not a whole faiss index"):
        VectorIndex(path)


@pytest.mark.parametrize("kind", ["hnsw", "ivfpq"])
def test_an_approximate_index_finds_a_near_copy(kind, tmp_path):
    vectors = unit_vectors(1000, 32)
    found = VectorIndex(write_index(kind, vectors, tmp_path)).search(vectors[::10], 1)
    assert [row for ((row, _),) in found] == list(range(0, 1000, 10))
    assert all(0.8 < score < 1.001 for ((_, score),) in found)


def test_flat_ties_go_to_the_earlier_row_in_any_batch(tmp_path):
    vectors = unit_vectors(2000, 48)
    vectors[100::3] = vectors[100]
    index = VectorIndex(write_index("flat", vectors, tmp_path))
    (alone,) = index.search(vectors[100:101], 3)
    assert [row for row, _ in alone] == [100, 103, 106]
    assert index.search(vectors[90:130], 3)[10] == alone


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_flat_index_stays_out_of_private_memory(tmp_path):
    def private_megabytes():
        return int(Path("/proc/self/status").read_text().split("RssAnon:")[1].split()[0]) / 1000

    path = write_index("flat", unit_vectors(50_000, 256), tmp_path)
    before = private_megabytes()
    index = VectorIndex(path)
    index.search(unit_vectors(1, 256), 3)
    assert private_megabytes() - before < 10 < 50 < path.stat().st_size / 10**6


def test_vectors_made_on_the_fly_are_cached(encoder, tmp_path, monkeypatch):
    expected = open_retriever("dense", FEW, encoder=encoder).search("w1", 3)
    monkeypatch.setattr(building, "_embed", None)
    file = write_corpus(tmp_path / "corpus.jsonl", FEW)
    assert open_retriever("dense", file, encoder=encoder).search("w1", 3) == expected


def test_search_r1s_files_open_as_they_are(encoder, tmp_path, cache):
    vectors = plain_e5(encoder, [f"passage: {passage.contents}" for passage in FEW])
    files = search_r1_files(tmp_path / "theirs", FEW, vectors)
    rows = files["corpus"].read_bytes().replace(b"\n", b"\r\n\r\n").strip()
    files["corpus"].write_bytes(b"\xef\xbb\xbf" + rows)
    before = contents_of(tmp_path / "theirs")
    hits = open_retriever("dense", **files, encoder=encoder).search("w1", 100)
    best = np.argsort(-vectors @ plain_e5(encoder, ["query: w1"])[0])
    assert [hit.passage for hit in hits] == [FEW[row] for row in best]
    assert contents_of(tmp_path / "theirs") == before and list(cache.rglob("*.offsets"))


def tar_of(members, layout=tarfile.GNU_FORMAT):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w", format=layout) as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return packed.getvalue()


@pytest.mark.parametrize("layout", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
@pytest.mark.parametrize("ending", [b"", b"\n"])
def test_a_corpus_in_a_tar_archive_is_read_in_place(layout, ending, encoder, tmp_path):
    files = search_r1_files(tmp_path / "theirs", FEW, unit_vectors(40, 32))
    rows = files["corpus"].read_bytes().strip() + ending
    files["corpus"].write_bytes(rows)
    archive = tmp_path / "wiki-18.jsonl"
    archive.write_bytes(tar_of({"dumps/._wiki.jsonl": b"\0\5\n", "deep/" * 30 + "wiki.jsonl": rows}, layout))
    plain = open_retriever("dense", **files, encoder=encoder)
    packed = open_retriever("dense", archive, index=files["index"], encoder=encoder)
    assert packed.search("w1", 40) == plain.search("w1", 40) and len(packed.search("w1", 40)) == 40
    assert packed.describe() == plain.describe()


def test_the_command_that_is_given_for_a_gzipped_archive_makes_a_corpus_that_opens(encoder, tmp_path):
    files = search_r1_files(tmp_path / "theirs", FEW, unit_vectors(40, 32))
    download = tmp_path / "the wiki.jsonl.gz"
    download.write_bytes(gzip.compress(tar_of({"dumps/wiki.jsonl": files["corpus"].read_bytes()})))
    with pytest.raises(InputError, match="compressed") as refusal:
        open_retriever("dense", download, index=files["index"], encoder=encoder)
    subprocess.run(re.search("`(.*)`", str(refusal.value))[1], shell=True, check=True)
    retriever = open_retriever("dense", f"{download}.unpacked", index=files["index"], encoder=encoder)
    assert {hit.passage for hit in retriever.search("w1", 40)} == set(FEW)


def test_faisss_padding_is_not_a_hit(encoder, tmp_path):
    files = search_r1_files(tmp_path / "theirs", PASSAGES, unit_vectors(1000, 32), "IVF8,Flat")
    hits = ids(open_retriever("dense", **files, encoder=encoder).search("w1", 1000))
    assert 0 < len(hits) == len(set(hits)) < 500


@pytest.mark.parametrize(
    ("count", "width", "named", "message"),
    [
        (39, 32, True, "39 vectors.*40 passages"),
        (40, 16, True, "16 wide.*32 wide"),
        (40, 16, False, "Name its"),
    ],
)
def test_an_index_that_does_not_fit_is_refused(count, width, named, message, encoder, tmp_path):
    files = search_r1_files(tmp_path / "theirs", FEW, unit_vectors(count, width))
    with pytest.raises(InputError, match=message):
        open_retriever("dense", **files, encoder=encoder if named else None)


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("index", lambda content: content[:-100], "not a whole faiss index"),
        ("index", lambda content: content[:20], "not a whole faiss index"),
        ("index", lambda content: b"", "not a whole faiss index"),
        ("index", lambda content: b"<html>Not found</html>", "not a whole faiss index"),
        ("corpus", gzip.compress, "unpacked JSON Lines"),
        ("corpus", lambda content: b"", "unpacked JSON Lines"),
        ("corpus", lambda content: tar_of({"a.jsonl": content})[:2000], "incomplete tar archive"),
        ("corpus", lambda content: tar_of({"a.jsonl": content, "b.jsonl": content}), "tar -xvf"),
    ],
)
def test_a_damaged_download_is_refused(name, damage, message, encoder, tmp_path):
    files = search_r1_files(tmp_path / "theirs", FEW, unit_vectors(40, 32))
    files[name].write_bytes(damage(files[name].read_bytes()))
    with pytest.raises(InputError, match=message):
        open_retriever("dense", **files, encoder=encoder)


def test_a_damaged_row_is_an_error_when_it_is_hit(encoder, tmp_path):
    files = search_r1_files(tmp_path / "theirs", FEW, unit_vectors(40, 32))
    files["corpus"].write_bytes(files["corpus"].read_bytes()[:-9])
    with pytest.raises(EnvError, match="row 40 of"):
        open_retriever("dense", **files, encoder=encoder).search("w1", 40)


def test_pickled_weights_are_not_loaded(tmp_path):
    folder = Path(write_tiny_encoder(tmp_path / "pickled"))
    torch.save(transformers.AutoModel.from_pretrained(folder).state_dict(), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    with pytest.raises(InputError, match="safetensors"):
        E5Encoder(str(folder))


def test_ivfpq_refuses_a_corpus_too_small_to_train_on(encoder, tmp_path):
    with pytest.raises(InputError, match="Use the type flat"):
        build_index(FEW, tmp_path / "index", "ivfpq", encoder=encoder)
    assert build_index(FEW, tmp_path / "index", "flat", encoder=encoder)


@pytest.mark.skipif(torch.accelerator.is_available(), reason="a GPU cannot be used after a fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_both_openmp_libraries_work_together_and_after_a_fork(encoder):
    retriever = open_retriever("dense", PASSAGES, encoder=encoder)
    threads = torch.get_num_threads(), faiss.omp_get_max_threads()
    torch.set_num_threads(2)
    faiss.omp_set_num_threads(2)
    try:
        torch.ones(10**6).sum()
        faiss.knn(unit_vectors(8, 32), unit_vectors(20_000, 32), 3)
        expected = [ids(hits) for hits in retriever.search_many(QUERIES, 3)]

        def check():
            assert [ids(hits) for hits in retriever.search_many(QUERIES, 3)] == expected

        child = multiprocessing.get_context("fork").Process(target=check, daemon=True)
        child.start()
        child.join(30)
        assert child.exitcode == 0
    finally:
        torch.set_num_threads(threads[0])
        faiss.omp_set_num_threads(threads[1])
