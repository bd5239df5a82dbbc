"""Demonstrators that answer only with what their searches have shown."""

import re

from agentgym.questions.env import Attempt
from agentgym.search import world
from agentgym.search.matching import mentions, normalise

_GIVE_UP = "<answer>unknown</answer>"


def follow_the_facts(attempt: Attempt, may_search: bool) -> str:
    """For the generated world. It reads the question and the passages, and nothing else."""
    name, relations = world.read_question(attempt.question.text)
    seen = "\n".join(text for _, text in attempt.turns)
    for relation in relations:
        found = world.read_fact(seen, name, relation)
        if found is None:
            return f"<search>{name}</search>" if may_search else _GIVE_UP
        name = found
    return f"<answer>{name}</answer>"


def search_until_seen(attempt: Attempt, may_search: bool) -> str:
    """For real questions. It knows a gold answer when it sees one, and until then follows the titles."""
    question, seen = attempt.question, "\n".join(text for _, text in attempt.turns)
    for answer in question.answers:
        comparison = normalise(answer) in ("yes", "no") and "<information>" in seen
        if comparison or mentions(seen, answer):
            return f"<answer>{answer}</answer>"
    titles = re.findall(r'^(?:<information>)?Doc \d+\(Title: "(.*?)"\)', seen, re.MULTILINE)
    searches = [f"<search>{query}</search>" for query in (question.text, *titles)]
    tried = {action for action, _ in attempt.turns}
    return next((each for each in searches if may_search and each not in tried), _GIVE_UP)
