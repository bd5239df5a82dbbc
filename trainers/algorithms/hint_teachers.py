"""The models that write hints: one that is loaded here, or one at an endpoint."""

import re
from dataclasses import replace
from weakref import finalize

from trainers.algorithms.run import Run
from trainers.clients.chat_endpoint import RequestFailed, Unfinished, finished_text
from trainers.clients.endpoint_messages import for_endpoint
from trainers.config.endpoint_settings import EndpointSettings
from trainers.config.stages import about
from trainers.modeling import models
from trainers.samplers.base import Request
from trainers.samplers.torch_backend.sampler import TorchSampler
from wrappers.messages import Part, user_message

_PREFIX = "algorithm.hint_"
_ABOUT_MEDIA = re.compile(r"HTTP 500.*(image|audio|vision|multimodal)", re.I)  # as some servers refuse them


class LocalTeacher:
    def __init__(self, name: str, max_tokens: int, run: Run) -> None:
        with about("algorithm.hints"):
            self._policy = models.load_policy(name, run.config.hardware)
        # A CUDA graph holds the weights' addresses, which change each time that they come back.
        self._sampler = TorchSampler(self._policy, graphs=not run.offloader.enabled)
        self._encoder, self._offloader = run.offloader.add(self._policy).encoder(), run.offloader
        self._max_tokens, self._say = max_tokens, run.say
        self._warned = False

    def ask(self, prompt: str, media: list[Part]) -> str:
        """The reply without its reasoning, or `EnvError`. Media that the model cannot take are left out."""
        vision = self._policy.vision
        shown = [] if not vision else media if vision.hears else _without_sound(media)
        if len(shown) < len(media) and not self._warned:
            self._say(f"Warning: {_left_out(shown)}")
            self._warned = True
        context, held = self._encoder.prompt([user_message(prompt, shown)])
        limit = self._max_tokens
        if self._policy.max_context:
            limit = min(limit, self._policy.max_context - len(context))
        if limit < 1:
            raise Unfinished("The task is longer than the teacher's context.")
        request = Request(0, context, 0, limit, temperature=0, stop_ids=self._encoder.stop_ids, media=held)
        self._offloader.fetch(self._policy)
        (completion,) = self._sampler.generate([request])
        self._sampler.release(request.session)
        self._sampler.rest()
        reply = self._encoder.reply_text(completion.ids)
        return finished_text(reply, completion.stop_reason == "length", limit, f"{_PREFIX}tokens")


class ServedTeacher:
    def __init__(self, name: str, max_tokens: int, run: Run, url: str, endpoint: EndpointSettings) -> None:
        self._endpoint = replace(endpoint, model=name).connect(url, _PREFIX, run.say)
        self._max_tokens = max_tokens
        finalize(self, self._endpoint.close)  # an algorithm is not told when its run ends

    def ask(self, prompt: str, media: list[Part]) -> str:
        """As `LocalTeacher.ask`. A refused request is made again without its sound, then as text alone."""
        shown = media
        while True:
            (message,) = for_endpoint([user_message(prompt, shown)])
            try:
                hint = self._endpoint.ask(message["content"], self._max_tokens)
            except RequestFailed as failure:
                if not shown or not (failure.bad_request or _ABOUT_MEDIA.search(str(failure))):
                    raise
                silent = _without_sound(shown)
                shown = silent if len(silent) < len(shown) else []
            else:
                if len(shown) < len(media):
                    self._endpoint.warn_once(_left_out(shown))
                return hint


def _without_sound(media: list[Part]) -> list[Part]:
    return [part for part in media if part["type"] != "audio"]


def _left_out(shown: list[Part]) -> str:
    if shown:
        return "the hint teacher takes no sound, so it is shown the pictures and the text."
    return "the hint teacher takes no pictures or sound, so it is shown the text alone."
