"""Does a model read hindsight, answer and hint blocks?

On held-out Household games, this scores the commands of the reference plan under three prompts: with
no block, with the game's own block, and with another game's. A model that reads the block finds the
plan likelier with its own.
"""

import json
from contextlib import closing
from statistics import fmean, stdev

import torch
import tyro

from trainers import resolve_eval
from trainers.agents import ScriptedAgent, expert_command
from trainers.collector import Collector, make_chat
from trainers.encoding import Block, Encoder
from trainers.models import load_policy
from trainers.packing import Sample, micro_batches, pack
from trainers.policy import Policy
from trainers.records import Step, Task
from trainers.tasks import evaluation_tasks
from wrappers import Chat

BLOCKS: tuple[Block, ...] = ("hindsight", "answer", "hint")


def plan_steps(chat: Chat, encoder: Encoder, task: Task, kind: Block, text: str | None) -> list[Step]:
    """The plan's steps. Hindsight comes just before the step it bears on; the others come first."""
    messages, _ = chat.reset(seed=task.seed, options={"task_id": task.task_id})
    steps: list[Step] = []
    for command in chat.get_wrapper_attr("reference")().splitlines():
        continues = chat.append_only and bool(steps)
        context = encoder.extend(steps[-1], messages[-1]) if continues else encoder.prompt(messages)
        if text and kind != "hindsight" and not continues:
            context = encoder.with_block(context, kind, text)
        reply = chat.format_reply(command)
        steps.append(Step(reply, context, encoder.reply(reply)))
        messages = chat.step(reply)[0]
    if text and kind == "hindsight":
        return [Step(step.reply, encoder.with_block(step.context, kind, text), step.ids) for step in steps]
    return steps


@torch.no_grad()
def logprob(policy: Policy, steps: list[Step]) -> float:
    batches = micro_batches(pack([Sample(step, 1.0, 1.0) for step in steps]), 4096, policy.device)
    return sum(
        policy.logprobs(b.ids, b.positions, b.targets, b.allowed, 1.0)[0].sum().item() for b in batches
    )


def check(model: str = "nano", episodes: int = 200) -> dict[str, dict[str, float]]:
    """Mean log-probability of a whole plan, and the 95% margin of own less other."""
    config = resolve_eval(env="agentgym/Household-v0", model=model)
    policy = load_policy(model, config.hardware)
    encoder = policy.encoder()
    with closing(Collector(lambda: make_chat(config.env, {"split": "test"}, config.chat), 64)) as collector:
        chat, tasks = collector.env, evaluation_tasks(collector.env, 0, episodes)
        texts: list[dict[Block, str]] = []
        for group in collector.collect(ScriptedAgent(expert_command), tasks):
            chat.reset(options={"task_id": group.task.task_id})
            texts.append(
                {
                    "hindsight": "\n".join(step.reply for step in group.trajectories[0].steps),
                    "answer": chat.get_wrapper_attr("reference")(),
                    "hint": chat.get_wrapper_attr("hint")(),
                }
            )
        results = {}
        for kind in BLOCKS:
            own = [each[kind] for each in texts]
            shown = {"none": [None] * len(own), "own": own, "other": own[1:] + own[:1]}
            scores = {
                name: [
                    logprob(policy, plan_steps(chat, encoder, task, kind, block))
                    for task, block in zip(tasks, blocks, strict=True)
                ]
                for name, blocks in shown.items()
            }
            gains = [a - b for a, b in zip(scores["own"], scores["other"], strict=True)]
            results[kind] = {name: fmean(each) for name, each in scores.items()}
            results[kind]["margin"] = 1.96 * stdev(gains) / len(gains) ** 0.5
    return results


if __name__ == "__main__":
    print(json.dumps(tyro.cli(check), indent=1))
