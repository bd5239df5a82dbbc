"""Environments as users write them: one plain one, and versions that each differ from it in one way."""

import asyncio
import random
import signal
import sqlite3
import threading
import time
from functools import partial
from typing import ClassVar

import gymnasium as gym
import numpy as np

from agentgym import EnvError


class Double(gym.Env):
    """No spaces, options, task ids or success flag. There are two tries to double a number."""

    def reset(self, seed=None):
        super().reset(seed=seed)
        self.number, self.tries = self.draw(), 0
        return self.show(f"Double {self.number}."), {}

    def step(self, action):
        self.tries += 1
        won = self.grade(action)
        return self.show("Yes." if won else "No."), self.pay(won), won, self.tries == 2, self.tell(won)

    def draw(self):
        return int(self.np_random.integers(10**6))

    def show(self, text):
        return text

    def grade(self, action):
        return action == str(2 * self.number)

    def pay(self, won):
        return float(won)

    def tell(self, won):
        return {}

    def expert_action(self):
        return str(2 * self.number)


def like(base=Double, /, **members):
    return type("Changed", (base,), members)


def doubler(messages):
    """An agent that doubles even numbers, and fails at the others."""
    number = int(str(messages).split("Double ")[1].split(".")[0])
    return f"<action>{0 if number % 2 else 2 * number}</action>"


class Listed(Double):
    """Integer task ids and a split, which it does not declare."""

    def __init__(self, split="train"):
        self.task_ids = range(100, 108) if split == "test" else range(20)

    def reset(self, *, seed=None, options=None):
        self.task = options["task_id"]
        return super().reset(seed)[0], {"task_id": self.task}

    def draw(self):
        return self.task + 1


class Declared(Listed):
    metadata: ClassVar = {"splits": {"train": "easy", "validation": "dev", "test": "hard"}}

    def __init__(self, split="easy"):
        super().__init__({"easy": "train", "dev": "test", "hard": "test"}[split])


class IgnoresIds(Double):
    task_ids = ("a", "b", "c")

    def reset(self, *, seed=None, options=None):
        return super().reset(seed)


class Secret(Listed):
    """Every task looks the same at first."""

    def show(self, text):
        return text if self.tries else "Guess."


class Database(Double):
    """It shows errors to the agent, and notes the threads that each instance is used on."""

    threads: ClassVar = []

    def __init__(self, instant=False, opens_in_reset=False):
        self.metadata, self.opens_in_reset = {"instant": instant}, opens_in_reset
        self.database, self.used_on = sqlite3.connect(":memory:"), {threading.current_thread()}
        self.threads.append(self.used_on)

    def ask(self, sql):
        self.used_on.add(threading.current_thread())
        return self.database.execute(sql).fetchone()[0]

    def draw(self):
        if self.opens_in_reset:
            self.database.close()
            self.database = sqlite3.connect(":memory:")
        return super().draw()

    def grade(self, action):
        try:
            return action == str(self.ask(f"SELECT 2 * {self.number}"))
        except sqlite3.Error:
            return False

    def show(self, text):
        return {"text": text, "admissible": sorted(["0", self.expert_action()])}

    def expert_action(self, advice=""):
        return str(self.ask(f"SELECT 2 * {self.number}"))

    reference = hint = expert_action

    def close(self):
        self.used_on.add(threading.current_thread())
        self.database.close()

    def __deepcopy__(self, memo):
        twin = Database()
        self.database.backup(twin.database)
        twin.number, twin.tries = self.number, self.tries
        return twin


SHARED = sqlite3.connect(":memory:")


class SharedDatabase(Double):
    def __init__(self, instant=False):
        self.metadata = {"instant": instant}

    def grade(self, action):
        try:
            return action == str(SHARED.execute(f"SELECT 2 * {self.number}").fetchone()[0])
        except Exception:
            return False


def _touch_signals():
    signal.signal(signal.SIGUSR2, signal.getsignal(signal.SIGUSR2))


class Alarmed(SharedDatabase):
    def grade(self, action):
        try:
            _touch_signals()
        except Exception:
            return False
        return Double.grade(self, action)


class CopesWithoutSignals(Double):
    def grade(self, action):
        try:  # noqa: SIM105
            signal.signal(signal.SIGUSR2, signal.getsignal(signal.SIGUSR2))
        except ValueError:
            pass
        return super().grade(action)


class WantsALoop(SharedDatabase):
    def grade(self, action):
        try:
            asyncio.get_event_loop()
        except Exception:
            return False
        return Double.grade(self, action)


class MakesALoop(Double):
    def grade(self, action):
        try:
            asyncio.get_event_loop()
        except RuntimeError:
            asyncio.new_event_loop().close()
        return super().grade(action)


class Failing(Double):
    """With an odd number, `reset` or `step` raises."""

    def __init__(self, error="KeyError", call="step"):
        errors = (KeyError, SystemExit, BrokenPipeError, EnvError)
        self.error, self.call = next(kind for kind in errors if kind.__name__ == error), call

    def show(self, text):
        if self.number % 2 and self.call == ("step" if self.tries else "reset"):
            raise self.error(0)
        return text


class Reuses(Double):
    """It changes one observation, frame and info in place."""

    def __init__(self):
        self.observation, self.info = {"images": [np.zeros((2, 2, 3), np.uint8)], "admissible": []}, {}

    def show(self, text):
        self.observation["text"], self.observation["admissible"][:] = text, [self.tries]
        self.observation["images"][0][:] = self.tries
        return self.observation

    def tell(self, won):
        self.info["tries"] = self.tries
        return self.info


class InOrder(Double):
    """It goes through its data, one row at each reset."""

    row = 0

    def draw(self):
        self.row += 1
        return self.row


class Meeting(Double):
    """A step ends only once four are under way."""

    barrier = threading.Barrier(4)

    def grade(self, action):
        self.barrier.wait(20)
        return super().grade(action)


class Stuck(Double):
    def grade(self, action):
        print("stepping", flush=True)
        time.sleep(600)


class Leaky(Double):
    solved = 0

    def grade(self, action):
        self.solved += 1
        return super().grade(action)

    def show(self, text):
        return f"{text} {self.solved}" if self.tries else text


class SharesState(Double):
    state: ClassVar = {}
    number = property(lambda self: self.state["n"], lambda self, value: self.state.update(n=value))


class Endless(Double):
    def step(self, action):
        return *super().step(action)[:3], False, {}


def _dies(self, action):
    raise EnvError("the server is gone")


def _seeds_globally(self):
    np.random.seed(Double.draw(self))
    return np.random.randint(10**6)


def passes_on(**arguments):
    return Listed(**arguments)


def passes_on_in_vain(**arguments):
    return Double(**arguments)


def make(split="train"):
    return Listed(split)


def hides_split(**arguments):
    """No class of the result has a `split` parameter."""

    def build(split="train"):
        env = Double()
        env.task_ids, env.reset = (
            Listed(split).task_ids,
            lambda seed, options: Double.reset(env, options["task_id"]),
        )
        return env

    return build(**arguments)


def swallows_split(**arguments):
    return hides_split()


def needs_split(split):
    return Listed(split)


def other_names(split="easy"):
    return Listed({"easy": "train", "hard": "test"}[split])


def wrapped_built_in(split="train"):
    return gym.wrappers.TransformObservation(
        gym.make("agentgym/Math-v0", split=split), lambda o: o["task"], None
    )


def built_in_without_split():
    return gym.Wrapper(gym.make("agentgym/Math-v0"))


def forgets_split(**arguments):
    return gym.Wrapper(gym.make("agentgym/Math-v0"))


class ClosesLate(Double):
    observation_space = gym.spaces.Text(99)

    def draw(self):
        self.database = sqlite3.connect(":memory:")
        return super().draw()

    def close(self):
        self.database.close()


class Oldish(Listed):
    hint = "Add it to itself."

    def draw(self):
        return np.random.RandomState(self.np_random_seed).randint(10**6)


def no_split():
    return Listed()


def ignores_split(split="train"):
    return Listed()


def one_instance(instance=Double()):  # noqa: B008
    return instance


fixed_split = partial(Listed, split="train")
TextSpace = like(observation_space=gym.spaces.Text(99), action_space=gym.spaces.Text(99))
TextAlone = like(show=lambda self, text: {"text": text})
NumpyScalars = like(
    grade=lambda self, action: np.bool_(Double.grade(self, action)),
    pay=lambda self, won: np.float32(won),
    tell=lambda self, won: {"success": won},
)
IsSuccess = like(pay=lambda self, won: -1, tell=lambda self, won: {"is_success": np.float32(won)})
Counting = like(
    pay=lambda self, won: 3.0 if won else -0.5,
    tell=lambda self, won: (
        {"tries": np.int64(self.tries), "odd": self.number % 2 == 1, "word": "x", "nan": np.nan}
        | {"penalty": 7, "loss": 9, "success_rate": 5}
    ),
)
PaysButNeverEnds = like(step=lambda self, action: ("Again.", 1.0, False, True, {}))
ReportsOnlyWins = like(
    step=lambda self, action: ("", 0.5, True, False, {"success": True} if self.grade(action) else {})
)
Nones = like(
    show=lambda self, text: None if self.tries else {"text": text, "task": None, "admissible": None},
    tell=lambda self, won: {"success": None, "valid": None},
    max_steps=None,
)
NotJson = like(
    tell=lambda self, won: {"lock": threading.Lock(), "rows": np.zeros(3), 1: np.int8(2), "answer": {3}},
    max_steps=np.int64(2),
)
FewRows = like(draw=lambda self: int(self.np_random.integers(20)))
FewRowsAnySplit = like(FewRows, __init__=lambda self, split="train": None)
OwnCheck = like(check_data=lambda self: True)
SeededOnce = like(
    __init__=lambda self: setattr(self, "rng", random.Random(0)), draw=lambda self: self.rng.randrange(99)
)
WordCommands = like(show=lambda self, text: {"text": text, "admissible": "look"})
SignalsAtStart = like(__init__=lambda self: _touch_signals())
SplitsAsList = like(Listed, metadata={"splits": ["train", "test"]})
OldStep = like(step=lambda self, action: ("", 0.0, True, {}))
OldReset = like(reset=lambda self, seed=None: "Hi")
NoSeed = like(reset=lambda self: ("Hi", {}))
NanReward = like(pay=lambda self, won: np.nan)
WordReward = like(pay=lambda self, won: "1")
NoReward = like(pay=lambda self, won: None)
WordSuccess = like(tell=lambda self, won: {"success": "False"})
PartSuccess = like(tell=lambda self, won: {"success": 0.5})
Numeric = like(show=lambda self, text: np.zeros(3))
NumericActions = like(action_space=gym.spaces.Discrete(4))
WrongTask = like(Listed, reset=lambda self, seed=None, options=None: ("Hi", {"task_id": 3}))
CannotChoose = like(task_ids=("a", "b"))
Unseeded = like(draw=lambda self: int(np.random.default_rng().integers(10**6)))
GlobalRandom = like(draw=lambda self: random.randrange(10**6))
SeedsGlobally = like(draw=_seeds_globally)
Brittle = like(grade=lambda self, action: int(action) == 2 * self.number)
Dying = like(step=_dies)
BadExpert = like(expert_action=lambda self: "1")
Telling = like(reference=Double.expert_action, show=lambda self, text: f"{text} Answer: {2 * self.number}")
MainOnly = like(
    grade=lambda self, action: threading.current_thread().name == "MainThread" and Double.grade(self, action)
)

gym.register("users/Double-v0", entry_point=Double, max_episode_steps=5)
gym.register("users/Listed-v0", entry_point="user_envs:Listed")
gym.register("users/Fixed-v0", entry_point=Listed, kwargs={"split": "train"})
gym.register("users/OldStep-v0", entry_point=OldStep, max_episode_steps=5)
