"""A model that is given as an object. Runs and evaluations work on a copy, which they load from a folder."""

import copy
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agentgym.common.files import atomic_folder
from agentgym.common.objects import IN_MEMORY, Named
from agentgym.errors import InputError, require
from trainers.common.fingerprints import fingerprint
from trainers.config import model_settings

# Loading and saving set these, and the weights say the same.
_INCIDENTAL = ("_name_or_path", "architectures", "dtype", "transformers_version")


@dataclass(frozen=True)
class ModelObject:
    model: Any
    tokenizer: Any  # or the processor of a model that takes images

    @property
    def adapter(self) -> Any:
        """The configuration of a peft model's active adapter. None for any other model."""
        return getattr(self.model, "active_peft_config", None)

    @property
    def base(self) -> Any:
        return self.model.get_base_model() if self.adapter else self.model

    def lora_settings(self) -> dict[str, Any]:
        """The [lora] table that trains an adapter of the same shape as the model's own, if it has one."""
        if not hasattr(self.adapter, "lora_alpha"):
            return {}
        layers = {name.rpartition(".")[2] for name in self.model.base_model.targeted_module_names}
        return {"rank": self.adapter.r, "alpha": self.adapter.lora_alpha, "modules": sorted(layers)}

    def write(self, folder: Path) -> None:
        """Save the model with any adapter merged into it, and leave the object as it is."""
        model = copy.deepcopy(self.model).merge_and_unload() if self.adapter else copy.copy(self.model)
        model.config = copy.deepcopy(model.config)  # saving writes to it
        model.save_pretrained(folder)
        self.tokenizer.save_pretrained(folder)
        for name in model_settings.OWN_FILES if self.base.name_or_path else ():
            if (file := Path(self.base.name_or_path, name)).is_file():
                shutil.copyfile(file, folder / name)


def named_model(model: Any, tokenizer: Any) -> Named:
    """The model under its class's name and size, with a hash of its weights, configuration and tokenizer."""
    given = ModelObject(getattr(model, "_orig_mod", model), tokenizer)  # torch.compile wraps it
    _check(given)
    words = getattr(tokenizer, "tokenizer", tokenizer)
    described = [
        {key: value for key, value in given.base.config.to_dict().items() if key not in _INCIDENTAL},
        given.adapter and (given.lora_settings(), given.model.active_adapters),
        (sorted(words.get_vocab().items()), str(words.eos_token), tokenizer.chat_template),
        *given.model.state_dict().items(),
    ]
    title = f"{type(given.base).__name__}[{given.base.num_parameters()}]"
    return Named(f"{IN_MEMORY}{title}@{fingerprint(described)}", given)


def write_once(name: str, folder: Path) -> None:
    """Save the object that a model's name carries, unless the folder is there from before a resume."""
    if not folder.exists():
        with atomic_folder(folder) as staging:
            model_object(name).write(staging)


def model_object(name: str) -> ModelObject:
    """The object that an in-memory model's name carries."""
    if not isinstance(name, Named):
        raise InputError(
            f"The model {name} was an object in a Python session. A run keeps its weights in the folder "
            "start/, so give that: --model RUN/start"
        )
    return name.value


def _check(given: ModelObject) -> None:
    """Refuse what would not come back from its folder as the model that it is."""
    transformers, base = require("transformers", "train"), given.base
    kind = type(base).__name__
    if not isinstance(base, transformers.PreTrainedModel):
        raise InputError(
            f"model takes a name, a folder, or a transformers or peft model, and not a {kind}. "
            "To evaluate anything else, give a function as agent."
        )
    loaders = transformers.MODEL_FOR_CAUSAL_LM_MAPPING, transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
    loaded_as = [loader.get(type(base.config), None) for loader in loaders]
    omni = type(base).__module__.startswith("transformers.models.qwen2_5_omni.")
    if type(base) not in loaded_as and not omni:
        raise InputError(
            f"A {kind} is not a class that AutoModelForCausalLM or AutoModelForImageTextToText loads, "
            "so a copy of it would be another model. Load it with one of those."
        )
    if getattr(base, "is_quantized", False) or any(weight.is_meta for weight in base.parameters()):
        raise InputError("A quantised or offloaded model cannot be copied. Give its name or folder.")
    if given.adapter and given.adapter.is_prompt_learning:
        raise InputError("This peft model learns a prompt, which cannot be merged into its weights.")
    if not given.adapter and getattr(base, "peft_config", None):
        raise InputError("This model has an adapter inside it. Give the PeftModel, or the adapter's folder.")
    if not isinstance(given.tokenizer, transformers.PreTrainedTokenizerBase | transformers.ProcessorMixin):
        raise InputError(
            "A model object needs its tokenizer, or its processor if it takes images: "
            "tokenizer=AutoTokenizer.from_pretrained(...)"
        )
    words = getattr(given.tokenizer, "tokenizer", given.tokenizer)
    if words.vocab_size > (rows := getattr(base, "thinker", base).get_input_embeddings().weight.shape[0]):
        raise InputError(f"The tokenizer has {words.vocab_size} tokens, and the model only {rows}.")
