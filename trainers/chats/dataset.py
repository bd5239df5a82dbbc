"""Conversations as rollouts, for supervised training."""

from pathlib import Path

from agentgym.common.files import file_sha256
from agentgym.common.tags import END_THINK, THINK
from trainers.chats.reading import read_conversations
from trainers.data.records import Group, Step, Task, Trajectory
from trainers.modeling.encoding import Encoder
from trainers.rollout.demonstrations import leave_turn_open
from trainers.rollout.tasks import in_epochs
from wrappers.messages import Message, message_text


class ChatDataset:
    def __init__(self, path: Path, encoder: Encoder, max_context: int, reasoning: bool = False) -> None:
        """Read the file at `path`. With `reasoning`, a reply's separate reasoning field is learnt too."""
        conversations, self.left_out = read_conversations(path)
        self._reasoning = reasoning
        self.unlearnt_reasoning = sum(
            encoder.format.drops_reasoning(self._reply(message)) or ("reasoning" in message and not reasoning)
            for conversation in conversations
            for message in conversation.stored
            if message.get("weight")
        )
        self._conversations = {f"row {conversation.number}": conversation for conversation in conversations}
        self._ids = list(self._conversations)
        self._encoder, self._max_context = encoder, max_context
        self.hash = file_sha256(path)

    def __len__(self) -> int:
        return len(self._ids)

    def tasks(self, seed: int, start: int, count: int) -> list[Task]:
        """`count` conversations from position `start` of the shuffled epochs."""
        return [Task(task_id, 0) for task_id in in_epochs(self._ids, seed, range(start, start + count))]

    def group(self, task: Task) -> Group:
        """The conversation's replies as steps, as far as the context has room."""
        messages = self._conversations[task.task_id].messages()
        rollout = Trajectory(task, success=True, ending="terminated")
        for at, message in enumerate(messages):
            if message["role"] != "assistant":
                continue
            if rollout.steps and [turn["role"] for turn in messages[at - 2 : at]] == ["assistant", "user"]:
                if messages[at - 1].get("inline"):
                    leave_turn_open(rollout.steps[-1], self._encoder)
                context, media = self._encoder.extend(rollout.steps[-1], messages[at - 1])
            else:
                context, media = self._encoder.prompt(messages[:at])
            ids = self._encoder.reply(self._reply(message))
            if len(context) + len(ids) > self._max_context:
                rollout.ending = "context_full"
                break
            reply, seen = self._encoder.reply_text(ids), message_text(messages[at - 1])
            step = Step(reply, context, ids, media=media, author="demonstrator", observation=seen)
            step.valid = message["weight"]
            rollout.steps.append(step)
        return Group(task, [rollout])

    def _reply(self, message: Message) -> str:
        reasoning = message.get("reasoning") if self._reasoning else None
        return (THINK + reasoning + END_THINK if reasoning else "") + message_text(message)
