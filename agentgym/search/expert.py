"""Demonstrators that answer only with what their searches have shown."""

from agentgym.questions.env import Attempt
from agentgym.questions.grading.choices import options_of
from agentgym.questions.grading.matching import mentions, normalise
from agentgym.questions.records import Question
from agentgym.search import world
from agentgym.search.results import is_results, read_results

_GIVE_UP = "<answer>unknown</answer>"


def follow_the_facts(attempt: Attempt, may_search: bool) -> str:
    """The next action in the generated world, from the question and the retrieved passages alone."""
    name, relations = world.read_question(attempt.question.text)
    seen = "\n".join(text for _, text in attempt.turns)
    for relation in relations:
        found = world.read_fact(seen, name, relation)
        if found is None:
            return f"<search>{name}</search>" if may_search else _GIVE_UP
        name = found
    return f"<answer>{name}</answer>"


def search_until_seen(attempt: Attempt, may_search: bool) -> str:
    """The next action for a real question: a gold answer once retrieved, or else a search for a title."""
    question = attempt.question
    results = [text for _, text in attempt.turns if is_results(text)]
    passages = [passage for text in results for passage in read_results(text)]
    seen = [part for passage in passages for part in (passage.title, passage.text)]
    for answer, phrases in _answers_in_words(question):
        comparison = bool(results) and normalise(phrases[0]) in ("yes", "no")
        if comparison or all(any(mentions(part, phrase) for part in seen) for phrase in phrases):
            return f"<answer>{answer}</answer>"
    queries = (question.text, *(passage.title for passage in passages if passage.title))
    tried = {action for action, _ in attempt.turns}
    searches = (f"<search>{query}</search>" for query in queries)
    return next((search for search in searches if may_search and search not in tried), _GIVE_UP)


def _answers_in_words(question: Question) -> list[tuple[str, list[str]]]:
    """Each gold answer with what a passage would say: for multiple choice, the text of its options."""
    if not (choice := options_of(question)):
        return [(answer, [answer]) for answer in question.answers]
    options, right = choice
    return [(letters, [options[ord(letter) - ord("A")] for letter in letters]) for letters in right]
