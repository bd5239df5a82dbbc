"""Strategy hints for tasks on which a policy is stuck: from the environment, a file or a teacher model."""

import re
from pathlib import Path

from agentgym.common.tags import END_THINK, THINK
from agentgym.errors import EnvError, InputError
from agentgym.questions.rows import read_rows
from trainers.algorithms.hint_teachers import LocalTeacher, ServedTeacher
from trainers.algorithms.run import Run
from trainers.clients.chat_endpoint import RequestFailed
from trainers.common.errors import TrainingStopped
from trainers.config.endpoint_settings import HINT_KEY_VARIABLE, REPLY_TOKENS, EndpointSettings
from trainers.data.records import Task
from wrappers.messages import media_parts

_MODEL = "model:"
_ENDPOINT = EndpointSettings(key_variable=HINT_KEY_VARIABLE)
_OPTION = re.compile(r"^\(?([A-Z])[).:] +(.+)", re.MULTILINE)
_PROMPT = (
    "A student keeps failing the task below. In one or two sentences, suggest a strategy. "
    "Do not solve it, and do not state the answer.\n\n{task}\n\n{text}"
)


class HintSource:
    """The hints that `algorithm.hints` names. `written` caches a teacher model's, by task id.

    Every rank must make the same calls. Only rank 0 has the teacher, so that all get the same hint.
    """

    def __init__(
        self,
        source: str,
        url: str,
        run: Run,
        max_tokens: int = REPLY_TOKENS,
        media: bool = True,
        endpoint: EndpointSettings = _ENDPOINT,
    ) -> None:
        self.written: dict[str, str] = {}
        self.enabled = source != "none"
        self._run, self._shows_media = run, media
        self._from_file: dict[str, str] | None = None
        self._has_teacher = source.startswith(_MODEL)

        def open_teacher() -> None:
            name = source.removeprefix(_MODEL)
            served = ServedTeacher(name, max_tokens, run, url, endpoint) if url else None
            self._teacher = served or LocalTeacher(name, max_tokens, run)

        if self._has_teacher:
            run.scorer.policy.ranks.by_leader(open_teacher)
        elif url:
            raise InputError("algorithm.hint_url needs the model's name: --algorithm.hints model:NAME")
        elif source not in ("none", "environment"):
            self._from_file = _read_hints(Path(source).expanduser(), run)
        elif self.enabled and not run.env.has_wrapper_attr("hint"):
            run.say("Note: this environment offers no hints. algorithm.hints can name a file or a model.")
            self.enabled = False

    def hint(self, task: Task) -> str:
        """The task's hint, or "" if it has none."""
        if self._from_file is not None:
            return self._from_file.get(task.task_id, "")
        if not self._has_teacher:
            return self._run.privileged(task, "hint")
        if task.task_id not in self.written:
            hint = self._run.scorer.policy.ranks.by_leader(lambda: self._write(task))
            if hint is not None:
                self.written[task.task_id] = hint
        return self.written.get(task.task_id, "")

    def load(self, written: dict[str, str]) -> None:
        """Restore a checkpoint's hints, less any empty reply or reasoning that an older one may hold."""
        self.written = {
            task_id: hint
            for task_id, hint in written.items()
            if hint and THINK not in hint and END_THINK not in hint
        }

    def _write(self, task: Task) -> str | None:
        """Ask the teacher. Returns None if the request failed, and "" if the hint gives the answer away."""
        env = self._run.env
        try:
            answer = self._run.privileged(task, "reference") if env.has_wrapper_attr("reference") else ""
            env.reset(seed=task.seed, options={"task_id": task.task_id})
            prompt = _PROMPT.format_map(env.observation)
            media = media_parts(env.observation, env.sound) if self._shows_media else []
            hint = self._teacher.ask(prompt, media)
        except EnvError as error:
            if isinstance(error, RequestFailed) and error.no_credit:
                raise TrainingStopped(f"The hint teacher cannot go on. {error}") from error
            self._run.say(f"Warning: task {task.task_id} gets no hint from the teacher this time. {error}")
            return None
        if gives_away(hint, answer) or _singles_out(hint, answer, prompt):
            self._run.say(
                f"Note: the teacher's hint for task {task.task_id} states the answer, and is not used."
            )
            return ""
        return hint


def _singles_out(hint: str, letter: str, question: str) -> bool:
    """Whether the hint quotes the question's option with this letter, and no other."""
    quoted = [option for option, text in _OPTION.findall(question) if gives_away(hint, text.strip(" ."))]
    return quoted == [letter]


def gives_away(hint: str, answer: str) -> bool:
    """Whether the hint contains the answer as whole words."""
    # A lone letter is an option, and in lower case it may be the article.
    flags = re.IGNORECASE if len(answer) > 1 else re.NOFLAG
    return bool(answer and re.search(rf"(?<!\w){re.escape(answer)}(?!\w)", hint, flags))


def _read_hints(path: Path, run: Run) -> dict[str, str]:
    if not path.is_file():
        raise InputError(
            f"algorithm.hints is none, environment, model:NAME or a file, and {path} is no file."
        )
    hints = {}
    for number, fields in read_rows(path):
        task_id = fields.get("task_id", fields.get("id"))
        hint = fields.get("hint", fields.get("value"))  # a JSON object by id gives values
        if task_id in (None, "") or hint is None:
            raise InputError(f"{path}, row {number}: a row needs a task_id and a hint.")
        if str(task_id) in hints:
            raise InputError(f"{path}, row {number}: task {task_id!r} already has a hint.")
        hints[str(task_id)] = str(hint).strip()
    if not run.env.metadata.get("endless") and hints.keys().isdisjoint(run.env.get_wrapper_attr("task_ids")):
        example = run.env.get_wrapper_attr("task_ids")[0]
        raise InputError(f"{path} has a hint for none of the tasks, whose ids are like {example!r}.")
    return hints
