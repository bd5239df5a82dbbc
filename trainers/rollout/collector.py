"""The one rollout loop, for every algorithm, environment and evaluation."""

import random
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, islice
from typing import Any, Protocol, cast

import gymnasium as gym

from agentgym.errors import EnvError
from trainers.config.settings import ChatSettings, HardwareSettings, RolloutSettings
from trainers.config.stages import about
from trainers.data.records import Group, Step, Task, Trajectory
from trainers.modeling.encoding import Context, Encoder
from trainers.rollout.contract import own_metrics
from trainers.rollout.env_pool import EnvPool
from trainers.rollout.env_process import EnvProcesses
from trainers.rollout.environments import make_env, with_member_splits
from trainers.rollout.mix import MIX, Mix, Named, chats_in, member_of
from wrappers import BlankImages, Chat, InvalidActionPenalty, InvalidStreakLimit, RevisitPenalty
from wrappers.messages import Message, media_parts
from wrappers.tool_messages import since_last_reply

_POLL_SECONDS = 0.5  # a stuck environment must not keep a signal waiting

OnRound = Callable[[int, int], None]  # called with the numbers of ended episodes and of all
MakeEnv = Callable[[str, dict[str, Any]], gym.Env[Any, Any]]
Move = Step | EnvError | None  # a reply, the failure to get one, or None where the context is full


@dataclass(eq=False)
class Episode:
    """A rollout in progress."""

    chat: Chat
    trajectory: Trajectory
    rng: random.Random  # its own, so that its draws do not depend on its batch
    messages: list[Message] = field(default_factory=list)
    state_key: str = ""
    member: int = 0  # its index in its group

    def context(self, encoder: Encoder, room: int) -> Context:
        """The next reply's context. To fit in `room` tokens, its oldest images and clips are dropped."""
        steps = self.trajectory.steps
        if self.chat.append_only and steps:
            return encoder.extend(steps[-1], *since_last_reply(self.messages))
        *earlier, last = self.messages
        hint, present = self.trajectory.task.hint, len(media_parts(self.chat.observation, self.chat.sound))
        while True:
            ids, media = encoder.prompt([*earlier, last])
            ids = encoder.with_block(ids, "hint", hint) if hint else ids
            if len(ids) <= room or not media or len(last["content"]) - 1 <= present:
                return Context(ids, media)
            parts = last["content"]
            oldest = int(parts[0]["type"] == "text")
            with_its_sound = any(part.get("in_video") for part in parts[oldest + 1 : oldest + 2])
            kept = oldest + (2 if with_its_sound else 1)
            last = {**last, "content": parts[:oldest] + parts[kept:]}


class Agent(Protocol):
    @property
    def encoder(self) -> Encoder | None:
        """The encoder of its steps' token ids, or None if they have none."""

    def act(self, episodes: Sequence[Episode]) -> Sequence[Move | Future[Move]]:
        """A move, or a future of one, for each episode. Other episodes go on while a future is pending."""

    def finish(self, episode: Episode) -> None:
        """Drop whatever is held for an episode that has ended."""


class SamplingAgent(Agent, Protocol):
    """An agent that works out its moves bit by bit, on the collector's thread."""

    def begin_replies(self, episodes: Sequence[Episode]) -> Sequence[Move | Future[Move]]: ...

    def sample_more(self) -> bool:
        """Work a little on the moves that were begun. Returns whether there were any."""


def make_chat(
    name: str,
    args: dict[str, Any],
    settings: ChatSettings,
    rollout: RolloutSettings | None = None,
    make: MakeEnv = make_env,
) -> Chat:
    """The environment as a conversation. With `rollout`, it has the penalties of training."""
    if name == MIX:
        return _mix_maker(args, settings, rollout, lambda: make)()
    env = make(name, args)
    if settings.blank_images:
        env = BlankImages(env)
    if rollout and rollout.invalid_penalty:
        env = InvalidActionPenalty(env, rollout.invalid_penalty)
    if rollout and rollout.revisit_penalty:
        env = RevisitPenalty(env, rollout.revisit_penalty)
    if settings.max_invalid_streak:
        env = InvalidStreakLimit(env, settings.max_invalid_streak)
    return Chat(
        env,
        template=settings.template,
        history=settings.history,
        reasoning=settings.reasoning,
        sound=settings.sound,
        reply_format=settings.reply_format,
    )


def _mix_maker(
    args: dict[str, Any],
    settings: ChatSettings,
    rollout: RolloutSettings | None,
    new_maker: Callable[[], MakeEnv],
) -> Callable[[], Chat]:
    members = with_member_splits(args)
    makers = {name: new_maker() for name in members}

    def open_member(name: str) -> Chat:
        member = members[name]
        with about(f"In the mix, {name}"):
            own = replace(settings, **member.chat)
            return make_chat(
                member.env, member.args, own, rollout, lambda *given: Named(makers[name](*given), name)
            )

    return lambda: cast(Chat, Mix(members, open_member, args.get("split")))


class Collector:
    """Runs up to `live_episodes` episodes at once, and starts another as soon as one ends."""

    def __init__(
        self, make: Callable[[], Chat], live_episodes: int, max_steps: int = 0, patience: int = 0
    ) -> None:
        self._max_steps = max_steps  # 0 leaves the limit to the environment
        self._patience = patience  # this many wasted steps in a row end an episode; 0 is no limit
        self._make = make
        self._live_episodes = live_episodes
        self.env = make()  # for reading metadata and task ids; it plays no episode
        for chat in chats_in(self.env).values():
            _tell(chat, "expect_no_steps")
        self._idle_by_kind: defaultdict[tuple[str, int], list[Chat]] = defaultdict(list)
        self._reporting_wins: set[str] = set()  # members of a mix, or "" for a lone environment
        # Threads would only slow an environment whose steps take microseconds.
        self._threads = None if self.env.metadata.get("instant") else EnvPool(live_episodes)

    def collect(
        self,
        agent: Agent,
        tasks: Sequence[Task],
        group_size: int = 1,
        on_round: OnRound = lambda done, total: None,
        on_end: Callable[[Trajectory], None] = lambda trajectory: None,
    ) -> list[Group]:
        """Play each task `group_size` times. `on_round` may raise to abandon the collection."""
        rollouts = [(task, member) for task in tasks for member in range(group_size)]
        played = iter(self.play(agent, rollouts, on_round, on_end))
        return [Group(task, list(islice(played, group_size))) for task in tasks]

    def play(
        self,
        agent: Agent,
        rollouts: Sequence[tuple[Task, int]],
        on_round: OnRound = lambda done, total: None,
        on_end: Callable[[Trajectory], None] = lambda trajectory: None,
    ) -> list[Trajectory]:
        """Play each rollout, which is a task and an index in its group. The index seeds the replies."""
        played = [Trajectory(task) for task, _ in rollouts]
        opened = map(self._open, (member for _, member in rollouts), played)

        def retire(episode: Episode) -> None:
            if episode.trajectory.error:
                episode.chat.close()
            else:
                _tell(episode.chat, "end_episode")  # it may hold a server's session, which others wait for
                self._idle(episode.trajectory.task).append(episode.chat)
            on_end(episode.trajectory)

        self._play(agent, opened, len(played), _reset, retire, on_round)
        self.settle_successes(played)
        return played

    def settle_successes(self, played: Sequence[Trajectory]) -> None:
        """An environment that has reported a win means a loss where it says nothing."""
        reported = (rollout for rollout in played if rollout.success and not rollout.success_inferred)
        self._reporting_wins |= {self._member(rollout.task) for rollout in reported}
        for rollout in played:
            if rollout.success_inferred and self._member(rollout.task) in self._reporting_wins:
                rollout.success = rollout.success_inferred = False

    def play_on(self, agent: Agent, episodes: Iterator[Episode], total: int, on_round: OnRound) -> None:
        """Finish `total` episodes that are already under way. The caller closes their environments."""
        self._play(agent, episodes, total, lambda episode: None, lambda episode: None, on_round)

    def advance(self, episode: Episode, step: Step, encoder: Encoder | None) -> None:
        """Give the environment a reply, and record what follows."""
        _take_step(episode, step, encoder)
        trajectory, steps = episode.trajectory, episode.trajectory.steps
        stuck = len(steps) >= self._patience > 0 and all(past.wasted for past in steps[-self._patience :])
        if not trajectory.ending and (stuck or len(steps) == self._max_steps):
            trajectory.ending = "max_steps"

    def _play(
        self,
        agent: Agent,
        episodes: Iterator[Episode],
        total: int,
        begin: Callable[[Episode], None],
        retire: Callable[[Episode], None],
        on_round: OnRound,
    ) -> None:
        waiting = total
        live: dict[Episode, Future[Any] | None] = {}
        awaited: dict[Episode, Future[Move]] = {}
        sampling = cast(SamplingAgent, agent) if hasattr(type(agent), "sample_more") else None
        ask = sampling.begin_replies if sampling else agent.act
        try:
            while waiting or live:
                while waiting and len(live) < self._live_episodes:
                    episode, waiting = next(episodes), waiting - 1
                    live[episode] = self._start(begin, episode)
                ready = self._ready(live, sampling)
                arrived = {episode: awaited.pop(episode).result() for episode in ready if episode in awaited}
                unanswered = [episode for episode in ready if episode not in arrived]
                playing = [episode for episode in unanswered if not episode.trajectory.ending]
                asked = zip(playing, ask(playing) if playing else (), strict=True)
                for episode, move in (*arrived.items(), *asked):
                    if isinstance(move, Future):
                        live[episode] = awaited[episode] = move
                    elif isinstance(move, EnvError):
                        _fail(episode, move)
                    elif move is None:
                        episode.trajectory.ending = "context_full"
                    else:
                        live[episode] = self._start(self.advance, episode, move, agent.encoder)
                for episode, work in list(live.items()):
                    if episode.trajectory.ending and (work is None or work.done()):
                        del live[episode]
                        agent.finish(episode)
                        retire(episode)
                on_round(total - waiting - len(live), total)
        finally:
            for episode in live:
                agent.finish(episode)
                episode.chat.close()

    def close(self) -> None:
        if self._threads:
            self._threads.close()
        for env in chain([self.env], *self._idle_by_kind.values()):
            env.close()
        self._idle_by_kind.clear()

    def _ready(
        self, live: dict[Episode, Future[Any] | None], sampling: SamplingAgent | None
    ) -> list[Episode]:
        """The episodes whose environments or agents have answered. If none has, it samples or waits first."""
        if self._threads:
            self._threads.wait_for_quick_work()
        pending = [work for work in live.values() if work and not work.done()]
        if len(pending) == len(live) and not (sampling and sampling.sample_more()):
            wait(pending, _POLL_SECONDS, FIRST_COMPLETED)
        ready = {episode: work for episode, work in live.items() if work is None or work.done()}
        for work in filter(None, ready.values()):
            work.result()  # a bug in an environment surfaces here
        return list(ready)

    def _member(self, task: Task) -> str:
        return member_of(task.task_id) if isinstance(self.env, Mix) else ""

    def _idle(self, task: Task) -> list[Chat]:
        """Environments to use again. An instant one runs on the thread that made it, and on no other."""
        name = self._member(task)
        instant = chats_in(self.env)[name].metadata.get("instant")
        return self._idle_by_kind[name, threading.get_ident() if instant else 0]

    def _open(self, member: int, trajectory: Trajectory) -> Episode:
        task = trajectory.task
        if idle := self._idle(task):
            chat = idle.pop()
        else:
            chat = self.env.open(self._member(task)) if isinstance(self.env, Mix) else self._make()
        return Episode(chat, trajectory, random.Random(f"{task.task_id}/{task.seed}/{member}"), member=member)

    def _start(self, work: Callable[..., None], episode: Episode, *args: Any) -> Future[None] | None:
        def guarded() -> None:
            try:
                work(episode, *args)
            except EnvError as error:
                _fail(episode, error)

        if self._threads and not episode.chat.metadata.get("instant"):
            return self._threads.submit(guarded, "step" if args else "reset")
        guarded()
        return None


def open_collector(
    name: str,
    args: dict[str, Any],
    chat: ChatSettings,
    hardware: HardwareSettings,
    rollout: RolloutSettings | None = None,
) -> Collector:
    """A collector for the environment `name`. With `rollout`, it has training's penalties and limits."""

    def new_maker() -> MakeEnv:
        return EnvProcesses(hardware.env_deadline) if hardware.env_processes else make_env

    if name == MIX:
        make = _mix_maker(args, chat, rollout, new_maker)
    else:
        make = partial(make_chat, name, args, chat, rollout, new_maker())
    limits = (rollout.max_steps, rollout.patience) if rollout else ()
    return Collector(make, hardware.live_episodes, *limits)


def _tell(chat: Chat, method: str) -> None:
    if chat.metadata.get("holds_sessions"):
        chat.get_wrapper_attr(method)()


def _fail(episode: Episode, error: EnvError) -> None:
    episode.trajectory.error = str(error) or type(error).__name__
    episode.trajectory.ending = "error"


def _reset(episode: Episode) -> None:
    task = episode.trajectory.task
    episode.messages, info = episode.chat.reset(seed=task.seed, options={"task_id": task.task_id})
    episode.state_key = str(info.get("state_key", ""))
    episode.trajectory.category = str(info.get("category", ""))
    episode.trajectory.metrics = own_metrics(info)
    episode.trajectory.instruction = episode.chat.observation["task"]


def _take_step(episode: Episode, step: Step, encoder: Encoder | None) -> None:
    trajectory = episode.trajectory
    step.observation, step.state_key = episode.chat.observation["text"], episode.state_key
    if encoder and episode.chat.metadata.get("reads_ids"):
        episode.chat.get_wrapper_attr("note_sample")(step.ids, step.version)
    episode.messages, reward, terminated, truncated, info = episode.chat.step(step.reply)
    episode.state_key = str(info.get("state_key", ""))
    step.reward, step.valid, step.action = float(reward), bool(info.get("valid", True)), info["action"]
    step.penalty = info.get("penalty", 0.0)
    step.feedback = feedback if isinstance(feedback := info.get("feedback"), str) else ""
    if encoder:
        spans = info["spans"].items()
        step.spans = {name: encoder.token_span(step.ids, span) for name, span in spans if span}
    trajectory.steps.append(step)
    trajectory.last_observation = episode.chat.observation["text"]
    trajectory.success = bool(info.get("success", False))
    trajectory.success_inferred = bool(info.get("success_inferred", False))
    trajectory.metrics = trajectory.metrics | own_metrics(info)  # a new dict, as branches share the old one
    trajectory.answer = str(info.get("answer", ""))
    trajectory.grader_timed_out = bool(info.get("timed_out", False))
    if terminated:
        trajectory.ending = "terminated"
    elif truncated:
        trajectory.ending = "invalid_streak" if info.get("stuck") else "max_steps"
