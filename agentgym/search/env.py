"""Search, read, answer: Search-R1's protocol."""

from typing import Any, ClassVar

from agentgym.common.tags import after_reasoning, first_pair
from agentgym.common.tasks import whole_number
from agentgym.errors import check_known
from agentgym.questions.env import Columns, Data, Observation, Outcome, QuestionEnv
from agentgym.questions.grading.matching import grade
from agentgym.questions.records import Question
from agentgym.reasons import IMPOSSIBLE
from agentgym.retrieval.shared import open_retriever
from agentgym.retrieval.splitting import PASSAGE_CHARACTERS
from agentgym.search import expert, world
from agentgym.search.corpora import check_served_world, choose_corpus
from agentgym.search.results import fit_passages, is_results, write_results

_ACTION_TAGS = ("search", "answer")
_METRICS = ("exact_match", "f1")
_HOW_TO_ACT = "Search with <search>query</search>, or finish with <answer>a few words</answer>."
_NO_SEARCHES_LEFT = "No searches are left. Finish with <answer>a few words</answer>."


class SearchQAEnv(QuestionEnv):
    """The actions are `<search>query</search>` and `<answer>text</answer>`."""

    kind = "search"
    ungraded: ClassVar[dict[str, Any]] = {"f1": 0.0, "answer": ""}
    metadata: dict[str, Any] = {  # noqa: RUF012
        "render_modes": ["ansi"],
        "render_fps": 1,
        "action_tags": _ACTION_TAGS,
        "keywords": world.KEYWORDS,
        "description": "Questions answered by searching: an invented world, or NQ, HotpotQA and your own",
    }

    def __init__(
        self,
        data: Data = None,
        split: str | None = None,
        max_steps: int = 4,
        corpus: Data = None,
        retriever: str = "bm25",
        top_k: int = 3,
        index: Data = None,
        encoder: str | None = None,
        passage_characters: int = PASSAGE_CHARACTERS,
        timeout: float = 30.0,
        retries: int = 3,
        render_mode: str | None = None,
        columns: Columns = None,
        metric: str = "exact_match",
        max_searches: int | None = None,
    ) -> None:
        check_known("metric", metric, _METRICS)
        super().__init__(data, split, max_steps, render_mode, columns)
        self.metric = metric
        self.max_searches = None if max_searches is None else whole_number("max_searches", max_searches)
        self.top_k = whole_number("top_k", top_k)
        self.passage_characters = whole_number("passage_characters", passage_characters)
        searched = choose_corpus(data, self._set, corpus, retriever)
        self._is_remote = searched is None
        self._retriever = open_retriever(
            retriever,
            searched,
            index=index,
            encoder=encoder,
            timeout=timeout,
            retries=retries,
            passage_characters=self.passage_characters,
        )
        self.metadata["instant"] = self._retriever.instant

    def step(self, action: str) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = super().step(action)
        return observation, info["f1"] if self.metric == "f1" else reward, terminated, truncated, info

    def retrieval(self) -> dict[str, Any]:
        """The retrieval settings that a score depends on. Evaluation files record them."""
        return {
            **self._retriever.describe(),
            "top_k": self.top_k,
            "max_searches": self.max_searches,
            "passage_characters": self.passage_characters,
            "long_passages": "split",
            "metric": self.metric,
        }

    def expert_action(self, advice: str = "") -> str:
        """The next action of a demonstrator that answers only with what it has retrieved."""
        demonstrator = expert.search_until_seen if self._set else expert.follow_the_facts
        may_search = len(self._attempt.turns) + 1 < self.max_steps and self._has_searches_left()
        return demonstrator(self._attempt, may_search)

    def hint(self) -> str:
        """A search strategy for this question, as privileged information. It names no answer."""
        if self._set:
            return "Search for one named thing at a time, and answer in a passage's own words."
        _, relations = world.read_question(self._attempt.question.text)
        return f"Look up the {', then the '.join(relations)}."

    def _generate(self, split: str, number: int) -> Question:
        return world.generate(split, number)

    def _opening(self, question: Question) -> str:
        return _HOW_TO_ACT

    def _act(self, action: str) -> Outcome:
        action = after_reasoning(action)
        if pair := first_pair(action, _ACTION_TAGS, 0, len(action)):
            tag, opening, closing = pair
            if content := action[opening.end() : closing.start()].strip():
                return self._search(content) if tag == "search" else self._grade(content)
        return Outcome(f"That is neither a search nor an answer. {_HOW_TO_ACT}", valid=False)

    def _has_searches_left(self) -> bool:
        searches = sum(is_results(text) for _, text in self._attempt.turns)
        return self.max_searches is None or searches < self.max_searches

    def _search(self, query: str) -> Outcome:
        if not self._has_searches_left():
            return Outcome(_NO_SEARCHES_LEFT, valid=False, reason=IMPOSSIBLE)
        found = [hit.passage for hit in self._retriever.search(query, self.top_k)]
        if self._is_remote and not self._set:
            check_served_world(query, found)
        return Outcome(write_results(fit_passages(found, query, self.passage_characters, self.top_k)))

    def _grade(self, content: str) -> Outcome:
        correct, overlap, answer = grade(content, self._attempt.question)
        return self._graded(correct, f1=overlap, answer=answer)
