# Query a table with SQL, then answer a question about it. Each split asks about its own teams.
import sqlite3

import gymnasium as gym

TEAMS = {"train": range(0, 100, 3), "valid": range(1, 100, 3), "test": range(2, 100, 3)}
WORDS = {"pay": "pay wage salary fee", "bonus": "bonus award prize perk", "leave": "leave holiday rest break"}
PROMPT = "SELECT from staff(team, pay, bonus, leave), then reply with a number. What is team {}'s {} {}?"


class SqlEnv(gym.Env):
    def __init__(self, split="train", synonyms=True):
        self.teams, self.synonyms = TEAMS[split], synonyms

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        pick = self.np_random.choice
        team, function, column = pick(self.teams), pick(["max", "min", "sum"]), pick(list(WORDS))
        word = pick(WORDS[column].split()) if self.synonyms else column
        rows = [(number, *pick(100, size=3).tolist()) for number in [int(team), int(team) + 1] * 4]
        self.db = sqlite3.connect(":memory:")
        self.db.execute("CREATE TABLE staff(team, pay, bonus, leave)")
        self.db.executemany("INSERT INTO staff VALUES (?, ?, ?, ?)", rows)
        self.db.set_progress_handler(lambda: True, 100_000)  # stops a query that would never end
        self.query, self.steps = f"SELECT {function}({column}) FROM staff WHERE team = {team}", 0
        self.answer = str(self.db.execute(self.query).fetchone()[0])
        return PROMPT.format(team, function, word), {}

    def step(self, action):
        self.steps += 1
        if not action.upper().startswith("SELECT"):  # so no other statement reaches the database
            return "Done.", float(action == self.answer), True, False, {}
        try:
            return str(self.db.execute(action).fetchmany(5)), 0.0, False, self.steps == 3, {}
        except (sqlite3.Error, ValueError) as error:
            return f"Error: {error}", 0.0, False, self.steps == 3, {}

    def expert_action(self):
        return self.answer if self.steps else self.query
