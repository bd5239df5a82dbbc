"""A client for a server of Search-R1's `/retrieve` protocol."""

import json
import math
import time
from typing import Any

import httpx

from agentgym.common.http_replies import Failure, client_for, http_url, post, refusal, retry
from agentgym.common.tasks import whole_number
from agentgym.errors import EnvError, InputError
from agentgym.questions.passages import passage_from_fields
from agentgym.retrieval.base import Hit, PerProcess, Retriever

_LONGEST_PAUSE_SECONDS = 8.0
_MAX_REPLY_BYTES = 2**28
_NO_MATCH = -1e38  # Search-R1's server passes faiss's padding on as its last passage, with a score below this


def endpoint(url: str) -> httpx.URL:
    """The `/retrieve` address of a server. Errors do not quote `url`, which may hold a password."""
    if (parsed := http_url(url)) is None:
        raise InputError(
            "The retriever's URL is malformed. It should look like http://127.0.0.1:8000/retrieve."
        )
    return parsed.copy_with(path=parsed.path.rstrip("/").removesuffix("/retrieve") + "/retrieve")


class RemoteRetriever(Retriever):
    """Gives each request `timeout` seconds, and repeats a failed one up to `retries` times."""

    def __init__(self, url: httpx.URL, timeout: float, retries: int) -> None:
        if not isinstance(timeout, int | float) or not 0 < timeout < math.inf:
            raise InputError(f"timeout must be a positive number of seconds, not {timeout!r}.")
        super().__init__()
        self._url, self._retries = url, whole_number("retries", retries, least=0)
        self._public_url = str(url.copy_with(userinfo=b"", query=None, fragment=None))
        self._client = PerProcess(lambda: client_for(url, timeout, event_hooks={"response": [_check_status]}))

    def describe(self) -> dict[str, Any]:
        return {"kind": "remote", "url": self._public_url}

    def _search_once(self, queries: list[str], top_k: int) -> list[list[Hit]]:
        return self._search(queries, top_k, once=True)

    def _search(self, queries: list[str], top_k: int, once: bool = False) -> list[list[Hit]]:
        request = {"queries": queries, "topk": top_k, "return_scores": True}

        def attempt() -> list[list[Hit]]:
            _, body = post(self._client.get(), self._url, _MAX_REPLY_BYTES, json=request)
            return _parse(body, len(queries), top_k)

        try:
            return retry(attempt, 0 if once else self._retries, _LONGEST_PAUSE_SECONDS, time.sleep)
        except Failure as failure:
            raise EnvError(f"The retriever at {self._public_url} {failure}") from None


def _check_status(response: httpx.Response) -> None:
    if not response.is_success:
        raise refusal(response.status_code)


def _parse(body: bytearray, queries: int, top_k: int) -> list[list[Hit]]:
    try:
        results = json.loads(body)["result"]
        if len(results) != queries or not all(isinstance(result, list) for result in results):
            raise ValueError(f"expected {queries} lists of hits")
        hits = [[_hit(entry, rank) for rank, entry in enumerate(result[:top_k], 1)] for result in results]
        return [[hit for hit in found if hit.score > _NO_MATCH] for found in hits]
    except (ValueError, LookupError, TypeError, OverflowError, RecursionError) as error:
        raise Failure(f"the reply is not in Search-R1's format ({error!r:.200})") from error


def _hit(entry: Any, rank: int) -> Hit:
    document, score = entry["document"], float(entry["score"])
    if not isinstance(document, dict) or math.isnan(score):
        raise ValueError("a hit needs a document and a score")
    return Hit(passage_from_fields(document, rank), score)
