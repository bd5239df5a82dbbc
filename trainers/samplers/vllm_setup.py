"""Starting a vLLM sampler, for training or evaluation."""

from typing import TYPE_CHECKING

from agentgym.errors import InputError
from trainers import models
from trainers.encoding import Encoder
from trainers.ranks import ALONE, Ranks
from trainers.samplers.base import Sampler

if TYPE_CHECKING:
    from trainers.config import TrainConfig
    from trainers.eval_config import EvalConfig


def open_vllm(
    config: "TrainConfig | EvalConfig", source: str, ranks: Ranks = ALONE
) -> tuple[Sampler, Encoder]:
    from trainers.samplers.vllm_local import LocalEngine
    from trainers.samplers.vllm_model import VllmModel
    from trainers.samplers.vllm_sampler import VllmSampler
    from trainers.samplers.vllm_server import ServerEngine

    location = models.locate(source)
    if models.base_of(source):
        raise InputError(
            f"vLLM needs whole weights, and {source} is an adapter or a checkpoint. "
            "Use its run's model folder."
        )
    architecture, tokenizer, stop_ids, vision = models.describe(location, config.vision)
    model = VllmModel(location, architecture, tokenizer, vision)
    if vision and config.lora.rank and not config.vision.frozen:
        raise InputError(
            "With --sampler vllm, an adapter must leave the vision tower alone. Set --vision.frozen, "
            "or train the full weights."
        )
    encoder = Encoder(tokenizer, stop_ids, config.chat.reasoning, vision)
    if config.vllm.url:
        return VllmSampler(ServerEngine(config, vision), model, config.vllm, config.lora, ranks), encoder
    return VllmSampler(LocalEngine(config, model), model, config.vllm, config.lora), encoder
