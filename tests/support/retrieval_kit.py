"""Small corpora, a tiny encoder and loopback servers for the retrieval tests."""

import json
import random
import threading
from contextlib import contextmanager

import pytest

from agentgym.questions.records import Passage
from agentgym.retrieval.server import SearchServer, make_app

WORDS = [f"w{number}" for number in range(200)]
ODD_QUERIES = [
    "",
    " \n",
    "the of and",
    "?!",
    "\ud800 w1",
    "w1\x00w2",
    "w1 " * 500_000,
    "x" * 10**6,
    "日本語 🙂",
]


def invented_passages(count, seed=0):
    rng = random.Random(seed)
    return tuple(
        Passage(f"p{row}", rng.choice(WORDS), " ".join(rng.choices(WORDS, k=rng.randint(3, 20))))
        for row in range(count)
    )


def invented_queries(count):
    return [passage.text for passage in invented_passages(count, seed=1)]


def write_corpus(path, passages):
    """Writes Search-R1's layout."""
    path.write_text("".join(json.dumps({"id": p.id, "contents": p.contents}) + "\n" for p in passages))
    return path


def ids(hits):
    return [hit.passage.id for hit in hits]


def contents_of(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.name != ".lock"}


def write_tiny_encoder(folder, width=32):
    """A random one-layer BERT that knows WORDS."""
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "query", "passage", ":", '"', *WORDS]
    config = transformers.BertConfig(
        vocab_size=len(tokens),
        hidden_size=width,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=32,
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        transformers.BertModel(config).save_pretrained(folder)
    transformers.BertTokenizer({token: number for number, token in enumerate(tokens)}).save_pretrained(folder)
    return str(folder)


@contextmanager
def serving(retriever):
    """The URL of the real server, on a free loopback port."""
    server = SearchServer(port=0)
    thread = threading.Thread(target=server.run, args=(make_app(retriever),))
    thread.start()
    try:
        yield server.url
    finally:
        server.close()
        thread.join(10)
