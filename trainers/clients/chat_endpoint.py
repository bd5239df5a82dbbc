"""The client for an OpenAI-compatible chat endpoint, which agents, judges and hint teachers use."""

import json
import logging
import os
import random
import re
import shlex
import threading
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from functools import partial
from typing import Any

import httpx

from agentgym.common.http_replies import Failure, client_for, http_url, post, refusal, retry
from agentgym.errors import EnvError, InputError
from trainers.clients.endpoint_replies import Answer, read_answer, read_error
from trainers.clients.endpoint_requests import CONTEXT_FULL, NO_SYSTEM_ROLE, ChatRequest
from trainers.clients.prompt_counts import CUT_PROMPTS, PromptCounts
from trainers.common.terminal import visible
from wrappers.messages import Message, Part
from wrappers.replies import parse_bare

_LONGEST_PAUSE_SECONDS = 30.0
_LONGEST_ASKED_PAUSE_SECONDS = 300.0
_MAX_REPLY_BYTES = 2**22
_LONGEST_QUOTE = 400
_KEY_PIECE = 8  # a shorter key is a placeholder, such as EMPTY, and may be an ordinary word
_LEAST_TOKENS = 64  # of a judge's or a teacher's reply, where the context has little room
_BAD_REQUEST = (400, 413, 415, 422)
_BAD_KEY = re.compile(r"API.key.(not valid|invalid)|pass a valid API key", re.I)  # Gemini's is a 400
_NO_CREDIT = re.compile(
    r"insufficient[ _](balance|credit|funds)|credit balance|credits are depleted|(out of|no) credit"
    r"|billing_(hard_limit|not_active)|exceeded your current quota",
    re.I,
)
_SPENT_ON_REASONING = "max_tokens or model output limit was reached"  # OpenAI's is a 400

log = logging.getLogger(__name__)


class RequestFailed(EnvError):
    """The retries ran out, or a retry would not help. An account without credit has the status 402."""

    def __init__(self, message: str, status: int | None = None, error_text: str = "") -> None:
        """`error_text` is the server's explanation of a request that it rejected."""
        super().__init__(message)
        self.status = status
        self.bad_request = status in _BAD_REQUEST
        self.context_full = self.bad_request and bool(CONTEXT_FULL.search(error_text or message))
        self.no_credit = status == 402


class Unfinished(EnvError):
    """A judge or a teacher answered, but its reply was empty or cut short."""


class _Refused(Exception):
    """The server rejected this request as it is. `error_text` may hold the key, and is never shown."""

    def __init__(self, cause: str, status: int, error_text: str) -> None:
        super().__init__(cause)
        self.status, self.error_text = status, error_text


def check_url(url: str, setting: str) -> None:
    """Raise InputError, naming `setting`, if `url` is malformed or may hold a secret. It is never quoted."""
    if (parsed := http_url(url)) is None:
        raise InputError(f"{setting} must be like http://127.0.0.1:8000/v1.")
    if parsed.userinfo or parsed.query or parsed.fragment:
        raise InputError(
            f"{setting} is stored with the run, so it cannot have a password or a query. "
            "A key is read from the environment."
        )


def finished_text(reply: str, cut_short: bool, max_tokens: int, setting: str, failure: str = "") -> str:
    """`reply` without its reasoning. Raises `Unfinished` if no text is left or the reply was cut short."""
    if cut_short:
        raise Unfinished(
            f"Its reply was cut short, at {max_tokens} tokens or by the context. Raise {setting}."
        )
    if not (text := parse_bare(reply).command):
        raise Unfinished(
            f"Its reply has no text ({failure or 'empty'}). If it thinks first, raise {setting}."
        )
    return text


class ChatEndpoint:
    """A thread-safe client. It removes the API key from errors and answers, should the server repeat it.

    The arguments are those of `EndpointSettings`, whose names begin with `prefix` in messages.
    """

    def __init__(
        self,
        url: str,
        model: str,
        key_variable: str,
        timeout: float,
        retries: int = 0,
        *,
        extra: dict[str, Any] | None = None,
        system_role: bool = True,
        prefix: str = "endpoint.",
        say: Callable[[str], None] = log.warning,
    ) -> None:
        self._key = key = os.environ.get(key_variable, "").strip()
        if not (key.isascii() and key.isprintable()):
            raise InputError(f"{key_variable} has a character that no key has.")
        self._url = httpx.URL(url.rstrip("/").removesuffix("/chat/completions") + "/chat/completions")
        self._model, self._key_variable, self._retries = model, key_variable, retries
        self._extra, self._prefix, self._say = extra or {}, prefix, say
        self._refused = frozenset(() if system_role else ("system",))
        self._answered = False
        self._no_credit: Failure | None = None
        self._warned: set[str] = set()
        self._counts = PromptCounts()
        self._lock = threading.RLock()
        self._closed = threading.Event()
        self._paused_until = 0.0  # a pause that the server asks for holds for every thread
        headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {key}"} if key else {})
        limits = httpx.Limits(max_connections=None)  # the callers' threads are the limit
        self._client = client_for(self._url, timeout, headers=headers, limits=limits)

    def ask(self, prompt: str | list[Part], max_tokens: int) -> str:
        """The reply without its reasoning, greedy if allowed. Raises `RequestFailed` or `Unfinished`."""
        messages, fields = [{"role": "user", "content": prompt}], {"max_tokens": max_tokens, "temperature": 0}
        answer = self.complete(messages, fields, ("temperature",), _LEAST_TOKENS)
        setting, failure = f"{self._prefix}tokens", self._redacted(answer.failure)
        return finished_text(answer.text, answer.cut_short, max_tokens, setting, failure)

    def complete(
        self,
        messages: list[Message],
        fields: dict[str, Any],
        optional: Collection[str] = (),
        least_tokens: int = 0,
    ) -> Answer:
        """The answer to `messages`, with `fields` added to the request. Raises `RequestFailed`.

        If the server refuses them, the `optional` fields are left out, and `max_tokens` is renamed, or
        lowered as far as `least_tokens`. The answer lists the changes.
        """
        request = ChatRequest(messages, fields, self._extra, optional, least_tokens, self._refused)
        while True:
            body = {"model": self._model, "messages": request.sent_messages(), **request.sent_fields()}
            attempt = partial(self._post, json.dumps(body))
            try:
                answer = retry(attempt, self._retries, _LONGEST_PAUSE_SECONDS, self._pause)
                return self._accept(request, answer)
            except Failure as failure:
                raise RequestFailed(f"{self._url} {failure}.", failure.status) from None
            except _Refused as refused:
                if (following := request.after_refusal(refused.error_text)) is None:
                    message = f"{self._url} failed: {refused}.{self._advice(request, refused.error_text)}"
                    raise RequestFailed(message, refused.status, refused.error_text) from None
                request = following

    def warn_once(self, warning: str) -> None:
        with self._lock:
            if warning not in self._warned:
                self._warned.add(warning)
                self._say(f"Warning: {warning}")

    def close(self) -> None:
        self._closed.set()
        self._client.close()

    def _accept(self, request: ChatRequest, answer: Answer) -> Answer:
        """Keep the changes that led to `answer` for later requests, warn of them, and redact the key."""
        changes, count = request.changes(), answer.prompt_tokens
        with self._lock:
            self._refused, self._answered = self._refused | request.refused, True
            prompt_cut = bool(count and self._counts.seems_cut(request.messages, count))
        for change in changes:
            self.warn_once(f"for {self._model}, {change}.")
        if prompt_cut:
            self.warn_once(f"{self._model}: {CUT_PROMPTS}")
        if len(self._key) >= _KEY_PIECE:
            for name in ("text", "reasoning", "failure"):
                answer = answer._replace(**{name: getattr(answer, name).replace(self._key, "[key]")})
        return answer._replace(changes=changes, prompt_cut=prompt_cut)

    def _advice(self, request: ChatRequest, error_text: str) -> str:
        if CONTEXT_FULL.search(error_text):
            return ""
        flags = f"--{self._prefix.replace('_', '-')}"
        if named := request.named_in(error_text):
            without = visible(json.dumps(self._extra | {named[-1]: None}))
            return f" To leave out {named[-1]}, give {flags}extra {shlex.quote(without)}."
        if request.sends_system and not self._answered:
            return f" If the model has no system role, give {flags}no-system-role."
        return ""

    def _pause(self, seconds: float) -> bool:
        """Sleep with jitter, so that threads do not retry in step. True if the client was closed."""
        return self._closed.wait(seconds * random.SystemRandom().uniform(1, 1.5))

    def _post(self, request: str) -> Answer:
        while (pause := self._paused_until - time.monotonic()) > 0:
            if self._closed.wait(pause):
                raise Failure("the client was closed", lasting=True)
        if self._no_credit:
            raise self._no_credit
        response, content = post(self._client, self._url, _MAX_REPLY_BYTES, self._redacted, content=request)
        body = content.decode("utf-8-sig", "replace")
        if response.is_success:
            try:
                return read_answer(body)
            except Failure as error:
                failure: Failure | _Refused = Failure(self._redacted(str(error)))
        elif response.status_code == 400 and _SPENT_ON_REASONING in body:
            return Answer("", True, None, None, failure="length")
        else:
            failure = self._refusal(response, read_error(body))
        if response.status_code == 402 or _says_no_credit(body):
            failure = self._no_credit = Failure(f"{failure}. The account has no credit", True, 402)
        raise failure

    def _refusal(self, response: httpx.Response, error_text: str) -> Failure | _Refused:
        status = response.status_code
        failure = refusal(status, self._redacted(error_text))
        if status in (401, 403) or (status == 400 and _BAD_KEY.search(error_text)):
            return Failure(f"{failure}. The key is read from {self._key_variable}", True, max(status, 401))
        # Some servers report a chat template's error as HTTP 500.
        if status in _BAD_REQUEST or (status == 500 and NO_SYSTEM_ROLE.search(error_text)):
            return _Refused(str(failure), status, error_text)
        asked = 0.0 if failure.lasting else _retry_after_seconds(response.headers.get("Retry-After", ""))
        if asked > _LONGEST_ASKED_PAUSE_SECONDS:
            return Failure(f"{failure}. It asks for a pause of {asked:.0f} s", lasting=True)
        self._paused_until = max(self._paused_until, time.monotonic() + asked)
        return failure

    def _redacted(self, text: str) -> str:
        """The start of `text` on one line, without control codes or any word with a piece of the key."""
        key, words = self._key, text[: 4 * _LONGEST_QUOTE].split()
        pieces = [key[end - _KEY_PIECE : end] for end in range(_KEY_PIECE, len(key) + 1)]
        text = " ".join("[key]" if any(piece in word for piece in pieces) else word for word in words)
        if key:
            text = re.sub(rf"(?<!\w){re.escape(key)}(?!\w)", "[key]", text)
        return visible(text[:_LONGEST_QUOTE].rstrip("."))


def _says_no_credit(body: str) -> bool:
    error_text = read_error(body)
    # Gemini phrases its limit per minute as OpenAI does a lack of credit.
    if "RESOURCE_EXHAUSTED" in body:
        error_text = error_text.replace("exceeded your current quota", "")
    return '"insufficient_quota"' in body or bool(_NO_CREDIT.search(error_text))


def _retry_after_seconds(retry_after: str) -> float:
    """The header has a number of seconds, or a date."""
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", retry_after):
        return float(retry_after)
    with suppress(ValueError, OverflowError):
        if date := parsedate_tz(retry_after):
            return mktime_tz(date) - time.time()
    return 0.0
