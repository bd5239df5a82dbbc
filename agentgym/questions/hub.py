"""Question sets by name, as plain files from the Hugging Face hub. No code of theirs is run."""

import re
from dataclasses import dataclass
from pathlib import Path

from agentgym.errors import InputError
from agentgym.questions.fields.roles import Kind


@dataclass(frozen=True)
class HubSet:
    name: str
    kind: Kind
    repository: str
    files: dict[str, str]  # by split


def _flashrag(name: str, *splits: str) -> HubSet:
    files = {split: f"{name}/{split}.jsonl" for split in splits}
    return HubSet(name, "search", "RUC-NLPIR/FlashRAG_datasets", files)


_SHARD = "-00000-of-00001.parquet"
_GSM8K_FILES = {split: f"main/{split}{_SHARD}" for split in ("train", "test")}
HUB_SETS = {
    "nq": _flashrag("nq", "train", "dev", "test"),
    "triviaqa": _flashrag("triviaqa", "train", "dev", "test"),
    "popqa": _flashrag("popqa", "test"),
    "hotpotqa": _flashrag("hotpotqa", "train", "dev"),
    "2wiki": _flashrag("2wikimultihopqa", "train", "dev"),
    "musique": _flashrag("musique", "train", "dev"),
    "bamboogle": _flashrag("bamboogle", "test"),
    "gsm8k": HubSet("gsm8k", "math", "openai/gsm8k", _GSM8K_FILES),
    "math500": HubSet("math500", "math", "HuggingFaceH4/MATH-500", {"test": "test.jsonl"}),
    "amc23": HubSet("amc23", "math", "math-ai/amc23", {"test": f"test{_SHARD}"}),
    # The repository calls these 30 test problems "train".
    "aime24": HubSet("aime24", "math", "HuggingFaceH4/aime_2024", {"test": f"data/train{_SHARD}"}),
    "deepscaler": HubSet(
        "deepscaler", "math", "agentica-org/DeepScaleR-Preview-Dataset", {"train": "deepscaler.json"}
    ),
}
_SPELLINGS = {
    "naturalquestions": "nq",
    "nqopen": "nq",
    "hotpot": "hotpotqa",
    "2wikimultihopqa": "2wiki",
    "2wikimultihop": "2wiki",
    "2wikiqa": "2wiki",
    "amc2023": "amc23",
    "aime2024": "aime24",
    "deepscalerpreview": "deepscaler",
}


def find_set(name: str) -> HubSet | None:
    """The set with this name, in any case and with any hyphens, or with this repository id."""
    key = re.sub(r"[-_ ]", "", name.lower())
    by_repository = {known.repository: known for known in HUB_SETS.values() if known.kind == "math"}
    return HUB_SETS.get(_SPELLINGS.get(key, key)) or by_repository.get(name)


def download(hub_set: HubSet, split: str) -> Path:
    """The split's file. One that is in the hub's cache is used as it is, so a run's data cannot change."""
    import huggingface_hub

    repository, file = hub_set.repository, hub_set.files[split]
    cached = huggingface_hub.try_to_load_from_cache(repository, file, repo_type="dataset")
    if isinstance(cached, str):
        return Path(cached)
    try:
        return Path(huggingface_hub.hf_hub_download(repository, file, repo_type="dataset"))
    except Exception as error:  # the client's failures share no base class
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise InputError(
            f"Cannot download {file} of the data set {repository} from the Hugging Face hub: {cause} "
            "You can fetch the file by other means and give its path as `data`."
        ) from error
