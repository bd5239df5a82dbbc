"""The credit that each method gives a stored group, computed by the class that training uses."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from typing import Any

from agentgym.errors import EnvError, InputError, MissingExtra
from trainers.algorithms import ALGORITHMS
from trainers.algorithms.base import assign_credit, create_algorithm
from trainers.algorithms.run import Run
from trainers.config import model_settings
from trainers.config.presets import load_settings
from trainers.config.train_config import TrainConfig, layer_tables
from trainers.data.records import Group
from trainers.data.trajectory_files import GroupCredit, credit_of
from trainers.report.scoring_models import ScoringModels
from trainers.rollout.collector import make_chat
from trainers.rollout.environments import with_split
from trainers.storage.stored_runs import Stage
from wrappers import Chat

# StepOPSD's lambda would otherwise be 0, and the method GRPO, for the last two thirds of a run.
_FOR_ANOTHER_METHODS_RUN: dict[str, dict[str, Any]] = {"stepopsd": {"decay_share": 0.0}}
# PPO's credit needs its critic, GSPO's is GRPO's, and distillation has a loss in place of credit.
_NOT_RECOMPUTED = ("sft", "ppo", "gspo", "sdpo", "distill")
# Hints change only which tasks are played, and could load a model or call a server.
_ALWAYS: dict[str, dict[str, Any]] = {"avatar": {"hints": "none", "hint_url": ""}}


@dataclass
class MethodCredit:
    name: str
    summary: str
    settings: dict[str, Any] = field(default_factory=dict)
    steps: GroupCredit | None = None
    trained: bool = False  # it is the run's own method
    recorded: bool = False  # these are the numbers that training used
    model: str = ""  # what gave the model pass, if there was one
    missing: str = ""  # why there are no steps


class _OnDemand:
    """A proxy that opens its object on first use. Most methods need no model or environment."""

    def __init__(self, open_object: Callable[[], Any]) -> None:
        self._open = open_object

    def __getattr__(self, name: str) -> Any:
        return getattr(self._open(), name)


class Crediting:
    """Recomputes credit for the groups of one stage of a stored run."""

    def __init__(self, stage: Stage, model: str, stack: ExitStack) -> None:
        self._folder, self._stack = stage.folder, stack
        self._stored = load_settings(stage.folder.config)
        self._trained = stage.settings["algorithm"]["name"]
        # The run's settings without its algorithm, which may be a class that cannot be imported here.
        self._config = layer_tables("grpo", {**self._stored, "algorithm": {}}, {})
        self.models = ScoringModels(self._config, stage.folder, model)
        self._env = cache(self._open_env)

    def methods(self, group: Group, update: int, recorded: GroupCredit | None) -> list[MethodCredit]:
        """Each method's credit for a group, the run's own first. An SFT run has no other."""
        others = [name for name in ALGORITHMS if name not in _NOT_RECOMPUTED and self._trained != "sft"]
        methods = []
        for name in dict.fromkeys([self._trained, *others]):
            summary = ALGORITHMS[name].summary if name in ALGORITHMS else ""
            method = MethodCredit(name, summary, trained=name == self._trained)
            try:
                if method.trained and recorded is not None:
                    method.settings, method.steps, method.recorded = self._stored["algorithm"], recorded, True
                else:
                    self._compute(method, self._config_for(name), group, update)
            except (InputError, EnvError, MissingExtra) as error:
                method.missing = str(error)
            methods.append(method)
        return methods

    def _compute(self, method: MethodCredit, config: TrainConfig, group: Group, update: int) -> None:
        method.settings = asdict(config.algorithm)
        if not group.completed:
            raise InputError("No rollout of this group has a score.")

        @cache
        def scorer() -> Any:
            opened, method.model = self.models.scorer(group.completed[0].steps[0].version)
            return opened

        encoder = cache(lambda: scorer().policy.encoder(config.chat.reasoning))
        parts: list[Any] = [_OnDemand(self._env), _OnDemand(encoder), _OnDemand(scorer)]
        run = Run(config, parts[0], parts[1], parts[2], say=lambda text: None, update=update)
        algorithm = create_algorithm(replace(config.algorithm, **_ALWAYS.get(method.name, {})))
        algorithm.start(run)
        assign_credit(algorithm, run, [group])
        method.steps = credit_of(group)
        if not run.metrics.get("teacher_steps", 1):
            method.model = ""
        elif teacher := method.settings.get("teacher"):
            method.model = f"the run's teacher, {teacher}"

    def _config_for(self, name: str) -> TrainConfig:
        """Another method has the settings that it would have had by default, on this model."""
        if name == self._trained:
            return layer_tables(name, self._stored, {})
        final = self._folder.model
        from_model = model_settings.read(str(final) if final.is_dir() else self._config.model)
        options = _FOR_ANOTHER_METHODS_RUN.get(name, {})
        chosen = {"env": self._config.env, "model": self._config.model, "algorithm": options}
        return replace(self._config, algorithm=layer_tables(name, chosen, from_model).algorithm)

    def _open_env(self) -> Chat:
        config = self._config
        env = make_chat(config.env, with_split(config.env, config.env_args, "train"), config.chat)
        return self._stack.enter_context(closing(env))
