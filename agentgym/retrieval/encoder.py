"""Turning queries and passages into E5's unit vectors."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from agentgym.errors import InputError, require
from agentgym.retrieval.base import well_formed

SMALL_ENCODER = "intfloat/e5-small-v2"
ENCODER_BY_WIDTH = {384: SMALL_ENCODER, 768: "intfloat/e5-base-v2", 1024: "intfloat/e5-large-v2"}
MAX_TOKENS = 256
_MAX_CHARACTERS = 64 * MAX_TOKENS  # spares the tokenizer text that would be cut anyway
_PADDING_STEP = 16
_TOKENS_PER_PASS = 8192


def encoder_name(name: str) -> str:
    """A hub name unchanged, or the absolute path of a folder."""
    folder = Path(name).expanduser()
    return str(folder.resolve()) if name and folder.is_dir() else name


class E5Encoder:
    """An E5 model from the hub or a folder, on the accelerator if there is one."""

    def __init__(self, name: str) -> None:
        self._torch = torch = require("torch", "search")
        transformers = require("transformers", "search")
        self.name = encoder_name(name)
        try:
            with torch.random.fork_rng(devices=[]):  # loading must not advance a trainer's generator
                model = transformers.AutoModel.from_pretrained(
                    self.name,
                    dtype=torch.float32,
                    use_safetensors=True,
                    use_kernels=False,
                    trust_remote_code=False,
                )
            self._tokenizer = transformers.AutoTokenizer.from_pretrained(self.name, trust_remote_code=False)
        except Exception as error:  # the hub, transformers and safetensors share no error type
            cause = str(error).strip().partition("\n")[0]
            raise InputError(
                f"Cannot open the encoder {name!r} (expected a hub name or a folder, "
                f"with safetensors weights): {cause}"
            ) from error
        if self._tokenizer.pad_token is None:
            raise InputError(f"{name!r} is not a text encoder like {SMALL_ENCODER}: it has no padding token.")
        self._model = model.to(torch.accelerator.current_accelerator(check_available=True) or "cpu").eval()
        self.width = int(model.config.hidden_size)

    def encode(self, texts: Sequence[str], role: str) -> np.ndarray:
        """Float32 unit vectors, [texts, width]. `role` is "query" or "passage"."""
        prefixed = [f"{role}: {well_formed(text[:_MAX_CHARACTERS])}" for text in texts]
        ids = self._tokenizer(prefixed, truncation=True, max_length=MAX_TOKENS)["input_ids"]
        # Padding changes a vector's last bits, so a text's padding depends on that text alone.
        by_length = defaultdict(list)
        for row, tokens in enumerate(ids):
            by_length[len(tokens) + -len(tokens) % _PADDING_STEP].append(row)
        vectors = np.empty((len(texts), self.width), np.float32)
        for length, rows in by_length.items():
            step = _TOKENS_PER_PASS // length
            for first in range(0, len(rows), step):
                chosen = rows[first : first + step]
                vectors[chosen] = self._pooled([ids[row] for row in chosen], length)
        return vectors

    def _pooled(self, ids: list[list[int]], length: int) -> np.ndarray:
        """The normalised mean of each text's hidden states, [texts, width], after padding to `length`."""
        torch, device, pad = self._torch, self._model.device, self._tokenizer.pad_token_id
        padded = torch.tensor([row + [pad] * (length - len(row)) for row in ids], device=device)
        mask = torch.tensor([[1] * len(row) + [0] * (length - len(row)) for row in ids], device=device)
        with torch.inference_mode():
            states = self._model(input_ids=padded, attention_mask=mask).last_hidden_state
            mean = (states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
            return torch.nn.functional.normalize(mean, dim=-1).cpu().numpy()
