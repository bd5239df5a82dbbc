# Query a table with SQL, then answer a question about it. No two splits ask about the same team.
from sqlite3 import SQLITE_LIMIT_LENGTH, SQLITE_READ, SQLITE_SELECT, Error, connect

import gymnasium as gym

HOW = {"max": "highest top peak greatest", "min": "lowest least bottom", "sum": "total combined overall"}
WHAT = {"pay": "pay wage salary income", "bonus": "bonus award prize perk", "leave": "leave holiday vacation"}
ASK = "SELECT from staff(team, pay, bonus, leave), then reply with a number. What is team {}'s {} {}?"


class SqlEnv(gym.Env):
    def __init__(self, split="train", wordings=None):
        self.observation_space = self.action_space = gym.spaces.Text(999, charset=bytes(range(128)).decode())
        self.teams, self.wordings = range(["train", "valid", "test"].index(split), 100, 3), wordings

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        pick = self.np_random.choice
        how, what, teams = pick(list(HOW)), pick(list(WHAT)), pick(self.teams, 3, replace=False).tolist()
        rows = ", ".join(str((team, *pick(100, 3).tolist())) for team in teams * 4)
        self.db = connect(":memory:")
        self.db.executescript(f"CREATE TABLE staff(team, pay, bonus, leave); INSERT INTO staff VALUES {rows}")
        self.db.set_authorizer(lambda op, _, f, *__: op not in (SQLITE_SELECT, SQLITE_READ) and f not in HOW)
        self.db.set_progress_handler(lambda: True, 10_000)  # stops a query after this many instructions
        self.db.setlimit(SQLITE_LIMIT_LENGTH, 200)
        self.query, self.steps = f"SELECT {how}({what}) FROM staff WHERE team = {teams[0]}", 0
        return ASK.format(teams[0], *(pick(w.split()[: self.wordings]) for w in (HOW[how], WHAT[what]))), {}

    def step(self, action):
        self.steps += 1
        if action.isdigit():
            return "Done.", float(action == self.expert_action()), True, False, {}
        try:
            return str(self.db.execute(action).fetchmany(5)), 0.0, False, self.steps == 3, {}
        except (Error, ValueError) as error:
            return f"Error: {error}", 0.0, False, self.steps == 3, {}

    def expert_action(self):  # the right query, and from then on the right answer
        return str(self.db.execute(self.query).fetchone()[0]) if self.steps else self.query
