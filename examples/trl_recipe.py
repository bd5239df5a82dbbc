"""Train on a text environment with TRL's GRPOTrainer. It takes GRPOConfig's flags, and those of `Recipe`."""

import json
from dataclasses import dataclass

import gymnasium as gym
from datasets import Dataset
from trl import GRPOConfig, GRPOTrainer, TrlParser

import agentgym


@dataclass
class Recipe:
    model: str  # its chat template must support tool calls
    env: str = "agentgym/Household-v0"
    env_args: str = "{}"  # JSON


class Rollout:
    """TRL makes one for each rollout of a batch. It offers `act` to the model as a tool."""

    def __init__(self, env: gym.Env) -> None:
        if unshown := env.observation_space.keys() - {"task", "text", "admissible"}:
            raise agentgym.InputError(f"This recipe shows text alone, and would drop {sorted(unshown)}.")
        self.env = env

    def reset(self, task_id: str, seed: int, **_: object) -> str:
        observation, _info = self.env.reset(seed=seed, options={"task_id": task_id})
        self.reward, self.over, self.error = 0.0, False, None
        parts = f"Task: {observation['task']}", self.env.metadata.get("action_help"), describe(observation)
        return "\n".join(filter(None, parts))

    def act(self, command: str) -> str:
        """Perform one command, and see what follows.

        Args:
            command: The command, written as the task describes.
        """
        if self.over:
            return "The episode is over."
        try:
            observation, reward, terminated, truncated, _ = self.env.step(str(command))
        except Exception as error:  # TRL would show it to the model, and train on a reward of 0
            self.over, self.error = True, error
            raise
        self.reward += float(reward)
        self.over = terminated or truncated
        return f"{observation['text']}\nThe episode is over." if self.over else describe(observation)

    def get_reward(self) -> float:
        if self.error:
            raise self.error
        return self.reward


def describe(observation: dict) -> str:
    commands = ", ".join(observation.get("admissible", ()))
    return observation["text"] + (f"\nCommands: {commands}" if commands else "")


def make_trainer(recipe: Recipe, config: GRPOConfig) -> GRPOTrainer:
    arguments = json.loads(recipe.env_args)
    with gym.make(recipe.env, **arguments) as env:
        task_ids = env.unwrapped.task_ids
    # TRL repeats a row for each rollout of a group, so they share its task and seed.
    prompt = [{"role": "user", "content": "Do the task by calling `act`, one command at a time.\n"}]
    rows = [{"prompt": prompt, "task_id": task, "seed": config.seed + n} for n, task in enumerate(task_ids)]
    return GRPOTrainer(
        recipe.model,
        args=config,
        train_dataset=Dataset.from_list(rows),
        environment_factory=lambda: Rollout(gym.make(recipe.env, **arguments)),
    )


if __name__ == "__main__":
    trainer = make_trainer(*TrlParser((Recipe, GRPOConfig)).parse_args_and_config())
    trainer.train()
    trainer.save_model()
