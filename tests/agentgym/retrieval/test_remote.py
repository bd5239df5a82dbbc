"""The `/retrieve` client against the real server, and against one that misbehaves."""

import json
import multiprocessing
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from types import SimpleNamespace

import httpx
import pytest
from loopback_kit import QuietHandler, loopback_server
from retrieval_kit import ODD_QUERIES, ids, invented_passages, invented_queries, serving

from agentgym.common import http_replies
from agentgym.errors import EnvError, InputError
from agentgym.retrieval import remote, server
from agentgym.retrieval.shared import open_retriever

PASSAGES = invented_passages(100)
DOCUMENT = {"id": "7", "contents": '"Title"\nText'}
GOOD = {"result": [[{"document": DOCUMENT, "score": 0.5}]]}


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(http_replies, "FIRST_PAUSE_SECONDS", 0.01)


@pytest.fixture(scope="module")
def url():
    pytest.importorskip("fastapi")
    pytest.importorskip("uvicorn")
    with serving(open_retriever("bm25", PASSAGES)) as address:
        yield address


@pytest.fixture
def scripted():
    """A server that gives its `replies` in turn: a status, a body, or a function of the handler."""

    class Handler(QuietHandler):
        def do_POST(self):
            self.request_fields = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            stub.seen.append(self)
            reply = stub.replies[min(len(stub.seen), len(stub.replies)) - 1]
            with suppress(ConnectionError):
                reply(self) if callable(reply) else self.give(reply)

        def give(self, reply):
            self.send_response(reply if isinstance(reply, int) else 200)
            self.end_headers()
            self.wfile.write(reply if isinstance(reply, bytes) else json.dumps(reply).encode())

    with loopback_server(Handler) as stub:
        stub.seen = []
        yield stub


def post(url, **request):
    return httpx.post(url, trust_env=False, **request)


def test_the_client_gets_what_the_server_has(url):
    client, local = open_retriever(url, None), open_retriever("bm25", PASSAGES)
    for ending in ("", "/", "/retrieve/"):
        assert open_retriever(url.removesuffix("/retrieve") + ending, None) is client
    assert not client.instant
    queries = [*invented_queries(300), *ODD_QUERIES]
    assert client.search_many(queries, 3) == local.search_many(queries, 3)
    assert client.search("w1 w2", 10**9) == local.search("w1 w2", 10**9)


def test_the_server_speaks_search_r1s_protocol(url):
    hits = open_retriever("bm25", PASSAGES).search("w1 w2", 3)
    documents = [{"id": hit.passage.id, "contents": hit.passage.contents} for hit in hits]
    assert post(url, json={"queries": ["w1 w2", ""]}).json() == {"result": [documents, []]}
    scored = post(url, json={"queries": ["w1 w2"], "topk": 1, "return_scores": True}).json()
    assert scored == {"result": [[{"document": documents[0], "score": hits[0].score}]]}
    many = post(url, json={"queries": ["w1 w2", ""] * 300}).json()  # more than a batch
    assert many == {"result": [documents, []] * 300}
    assert post(url, json={"queries": [], "topk": None}).json() == {"result": []}
    assert post(url, content=json.dumps({"queries": ["\ud800 w1 w2"]})).json() == {"result": [documents]}


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (b"{", 400),
        (b"[" * 10**5, 400),
        ([], 422),
        ({"queries": "w1"}, 422),
        ({"queries": [1]}, 422),
        ({"queries": ["w1"], "topk": -1}, 422),
        ({"queries": ["w1"] * (server.MAX_QUERIES + 1)}, 422),
        ({"queries": ["w1"] * server.MAX_QUERIES, "topk": 100}, 422),
        (b" " * (server.MAX_REQUEST_BYTES + 1), 413),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_the_server_refuses_a_bad_request(url, body, status):
    response = post(url, content=body if isinstance(body, bytes) else json.dumps(body))
    assert response.status_code == status and response.json()["detail"]


def test_a_busy_port_is_named(url):
    with pytest.raises(InputError, match=r"in use.*--port"):
        server.SearchServer(port=httpx.URL(url).port)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_has_its_own_connection(url):
    client = open_retriever(url, None)
    expected = {query: client.search(query, 3) for query in ("w1", "w2")}

    def check(query):
        assert all(client.search(query, 3) == expected[query] for _ in range(20))

    child = multiprocessing.get_context("fork").Process(target=check, args=("w1",), daemon=True)
    child.start()
    check("w2")
    child.join(20)
    assert child.exitcode == 0


def test_many_threads_make_few_requests(scripted):
    scripted.replies, queries = [failing_on("?", 500)], [f"q{n}" for n in range(64)]
    assert search_together(open_retriever(scripted.url, None), scripted, queries) == queries
    assert [len(request.request_fields["queries"]) for request in scripted.seen] == [1, 64]


def test_a_passing_failure_is_retried_after_growing_pauses(scripted, monkeypatch):
    scripted.replies, pauses = [500, 429, b"<html>", GOOD], []
    monkeypatch.setattr(remote, "time", SimpleNamespace(sleep=pauses.append))  # other threads sleep too
    (hit,) = open_retriever(scripted.url, None).search("q", 3)
    assert (hit.passage.id, hit.passage.title, hit.passage.text, hit.score) == ("7", "Title", "Text", 0.5)
    assert pauses == [0.01, 0.02, 0.04]


def failing_on(word, failure):
    def reply(handler):
        queries = handler.request_fields["queries"]
        if any(word in query for query in queries):
            return failure(handler) if callable(failure) else handler.give(failure)
        handler.give({"result": [[{"document": {**DOCUMENT, "id": query}, "score": 1}] for query in queries]})

    return reply


def search_together(client, scripted, queries):
    """Each query's hit or error, from one batch: the server holds a first search until all are waiting."""
    waiting, replies = client._batcher.get()._waiting, scripted.replies

    def hold(handler):
        while len(waiting) < len(queries):
            time.sleep(0.001)
        handler.give(GOOD)

    scripted.replies = [hold, *replies]
    with ThreadPoolExecutor(len(queries) + 1) as threads:
        threads.submit(client.search, "first", 1)
        while not scripted.seen:
            time.sleep(0.001)
        searches = [threads.submit(client.search, query, 1) for query in queries]
    return [search.exception() or ids(search.result())[0] for search in searches]


@pytest.mark.parametrize(
    "failure", [500, 422, b"<html>", lambda handler: None], ids=["500", "422", "garbled", "hung up"]
)
def test_a_query_that_the_server_cannot_handle_fails_alone(scripted, failure):
    scripted.replies = [failing_on("?", failure)]
    queries = ["?", *(f"query {n}" + "?" * (n in (5, 6, 30)) for n in range(40)), "query 5?", "query 7"]
    found = search_together(open_retriever(scripted.url, None, retries=2), scripted, queries)
    for query, outcome in zip(queries, found, strict=True):
        assert isinstance(outcome, EnvError) if "?" in query else outcome == query


def test_an_outage_fails_a_batch_without_trying_each_query(scripted):
    scripted.replies, queries = [503], [f"query {n}" for n in range(50)]
    found = search_together(open_retriever(scripted.url, None, retries=2), scripted, queries)
    assert all(isinstance(outcome, EnvError) and "HTTP 503" in str(outcome) for outcome in found)
    assert [len(request.request_fields["queries"]) for request in scripted.seen[1:]] == [50, 50, 50, 1, 1]


def drip(handler):
    handler.give(b"")
    for _ in range(100):
        handler.wfile.write(b" ")
        time.sleep(0.02)


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (500, "HTTP 500"),
        (lambda handler: None, "disconnected"),
        (lambda handler: time.sleep(1), "no answer within"),
        (drip, "no answer within"),
        (b"\xff", "format"),
        ([], "format"),
        ({"result": None}, "format"),
        ({"result": []}, "format"),
        ({"result": [{}]}, "format"),
        ({"result": [[DOCUMENT]]}, "format"),
        ({"result": [[{"document": {"id": 1}, "score": 1}]]}, "format"),
        ({"result": [[{"document": DOCUMENT, "score": "nan"}]]}, "format"),
    ],
)
def test_a_broken_server_is_an_error_after_the_retries(scripted, reply, message):
    scripted.replies = [reply]
    timeout = 0.25 if "no answer" in message else 10
    with pytest.raises(EnvError, match=f"failed 2 times.*{message}"):
        open_retriever(scripted.url, None, timeout=timeout, retries=1).search("q", 3)
    assert len(scripted.seen) == 2


def test_a_dead_server_is_an_error():
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        with pytest.raises(EnvError, match="failed 4 times"):
            open_retriever(f"http://127.0.0.1:{unanswered.getsockname()[1]}", None).search("q", 3)


def test_a_refusal_is_not_retried_and_credentials_are_sent_but_never_shown(scripted):
    scripted.replies = [401]
    client = open_retriever(scripted.url.replace("//", "//ann:secret@") + "/v1?key=secret", None)
    with pytest.raises(EnvError, match="HTTP 401") as failure:
        client.search("q", 3)
    (request,) = scripted.seen
    assert request.path == "/v1/retrieve?key=secret" and request.headers["Authorization"]
    assert client.describe() == {"kind": "remote", "url": f"{scripted.url}/v1/retrieve"}
    assert "secret" not in str(failure.value)


def test_the_padding_that_search_r1_passes_on_is_dropped(scripted):
    scripted.replies = [{"result": [[*GOOD["result"][0], {"document": DOCUMENT, "score": -3.4028235e38}]]}]
    assert len(open_retriever(scripted.url, None).search("q", 2)) == 1
