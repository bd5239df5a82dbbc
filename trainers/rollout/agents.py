"""The agents that the collector can run: a model behind a sampler, or a script."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import cast

from agentgym.errors import InputError
from trainers.config.settings import SamplingSettings
from trainers.data.records import Step
from trainers.modeling.encoding import Encoder
from trainers.rollout.collector import Episode, Move
from trainers.rollout.environments import env_attribute
from trainers.samplers.base import Completion, ContinuousSampler, Request, Sampler, is_continuous
from wrappers import Chat


class ModelAgent:
    """Samples each reply from a model. Its move is None for an episode whose context is full."""

    def __init__(self, sampler: Sampler, encoder: Encoder, settings: SamplingSettings) -> None:
        self.encoder = encoder
        self.max_context = min(settings.max_context, sampler.max_context or settings.max_context)
        self._sampler = sampler
        self._settings = settings
        self._sessions: dict[Episode, int] = defaultdict(itertools.count().__next__)
        self._pending: dict[Episode, tuple[Request, Future[Completion], Future[Move]]] = {}

    def act(self, episodes: Sequence[Episode]) -> list[Step | None]:
        """Every episode's next step, after a wait for the longest reply."""
        requests = self._fitting_requests(episodes)
        completions = self._sampler.generate(list(requests.values()))
        steps = dict(zip(requests, map(self._step, requests.values(), completions), strict=True))
        return [steps.get(episode) for episode in episodes]

    def begin_replies(self, episodes: Sequence[Episode]) -> Sequence[Move | Future[Move]]:
        """As `act`, but with futures, which `sample_more` resolves one by one."""
        # A subclass's own `act` must not be passed over, and not every sampler takes requests singly.
        if type(self).act is not ModelAgent.act or not is_continuous(self._sampler):
            return self.act(episodes)
        for episode, request in self._fitting_requests(episodes).items():
            self._pending[episode] = (
                request,
                cast(ContinuousSampler, self._sampler).submit(request),
                Future(),
            )
        return [self._pending[episode][2] if episode in self._pending else None for episode in episodes]

    def sample_more(self) -> bool:
        """Sample a few more tokens of the replies that are under way. Returns whether there were any."""
        if not self._pending:
            return False
        cast(ContinuousSampler, self._sampler).advance()
        for episode, (request, completion, move) in list(self._pending.items()):
            if completion.done():
                del self._pending[episode]
                move.set_result(self._step(request, completion.result()))
        return True

    def finish(self, episode: Episode) -> None:
        self._pending.pop(episode, None)
        if episode in self._sessions:
            self._sampler.release(self._sessions.pop(episode))

    def _step(self, request: Request, completion: Completion) -> Step:
        reply = self.encoder.reply_text(completion.ids)
        return Step(reply, request.context, media=request.media, **vars(completion))

    def _fitting_requests(self, episodes: Sequence[Episode]) -> dict[Episode, Request]:
        return {
            episode: request
            for episode, request in zip(episodes, map(self._request, episodes), strict=True)
            if len(request.context) + request.max_new_tokens <= self.max_context
        }

    def _request(self, episode: Episode) -> Request:
        chat, settings = episode.chat, self._settings
        choices = None
        if settings.constrained:
            commands = _admissible(episode, "Constrained decoding")
            choices = tuple(self.encoder.reply(chat.format_reply(command)) for command in commands)
        longest = max(map(len, choices)) if choices else settings.max_new_tokens
        context, media = episode.context(self.encoder, self.max_context - longest)
        return Request(
            session=self._sessions[episode],
            context=context,
            media=media,
            seed=episode.rng.getrandbits(48),
            max_new_tokens=longest,
            temperature=settings.temperature,
            top_p=settings.top_p,
            stop_ids=self.encoder.stop_ids,
            stop_strings=() if choices else chat.stop_strings,
            choices=choices,
            reply_format=self.encoder.format,
            max_context=self.max_context,
        )


class ScriptedAgent:
    """Plays the commands that a function picks. It needs no model."""

    encoder: Encoder | None = None

    def __init__(self, pick: Callable[[Episode], str]) -> None:
        self._pick = pick

    def act(self, episodes: Sequence[Episode]) -> list[Step]:
        replies = [episode.chat.format_reply(self._pick(episode)) for episode in episodes]
        return [Step(reply, author="demonstrator") for reply in replies]

    def finish(self, episode: Episode) -> None:
        pass


def expert_command(episode: Episode) -> str:
    return str(env_attribute(episode.chat, "expert_action", "The expert")())


def expert_reply(chat: Chat, command: str) -> str:
    """The reply for the expert's command, with its working where the prompt asks for reasoning."""
    shows_work = chat.reasoning and chat.has_wrapper_attr("expert_reasoning")
    return chat.format_reply(command, chat.get_wrapper_attr("expert_reasoning")() if shows_work else "")


def can_explore(chat: Chat) -> bool:
    return bool(chat.observation.get("admissible")) or chat.has_wrapper_attr("random_action")


def random_command(episode: Episode) -> str:
    if episode.chat.has_wrapper_attr("random_action"):
        return str(episode.chat.get_wrapper_attr("random_action")(episode.rng))
    return episode.rng.choice(_admissible(episode, "The random agent"))


def _admissible(episode: Episode, needed_for: str) -> Sequence[str]:
    commands: Sequence[str] = episode.chat.observation.get("admissible", ())
    if not commands:
        raise InputError(f"{needed_for} needs admissible commands, and this environment lists none.")
    return commands
