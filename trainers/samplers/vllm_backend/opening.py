"""Starting a vLLM sampler, for training or evaluation."""

from agentgym.errors import InputError
from trainers.config.settings import HardwareSettings, LoraSettings, VisionSettings, VllmSettings
from trainers.distributed.ranks import ALONE, Ranks
from trainers.modeling import models
from trainers.modeling.encoding import Encoder
from trainers.samplers.base import Sampler
from trainers.samplers.vllm_backend.local import LocalEngine
from trainers.samplers.vllm_backend.model import VllmModel
from trainers.samplers.vllm_backend.sampler import VllmSampler
from trainers.samplers.vllm_backend.server import ServerEngine


def open_vllm(
    source: str,
    settings: VllmSettings,
    hardware: HardwareSettings,
    lora: LoraSettings,
    vision: VisionSettings,
    max_context: int,
    reasoning: bool,
    ranks: Ranks = ALONE,
    *,
    own_card: bool = False,
) -> tuple[Sampler, Encoder]:
    """A sampler and an encoder for the model `source`: at `settings.url` if set, else in a new engine.

    With `own_card`, no learner shares the engine's GPU, so it takes most of the memory and never sleeps.
    """
    location = models.locate(source)
    if models.base_of(source):
        raise InputError(
            f"vLLM needs whole weights, and {source} is an adapter or a checkpoint. "
            "Use its run's model folder."
        )
    architecture, tokenizer, stop_ids, media_processor = models.describe(location, vision)
    model = VllmModel(location, architecture, tokenizer, media_processor)
    if model.vision and lora.rank and not vision.frozen:
        raise InputError(
            "With --sampler vllm, an adapter must leave the vision tower alone. Set --vision.frozen, "
            "or train the full weights."
        )
    encoder = Encoder(tokenizer, stop_ids, reasoning, model.vision)
    if settings.url:
        server = ServerEngine(settings, hardware, model.vision)
        return VllmSampler(server, model, settings, lora, ranks), encoder
    engine = LocalEngine(model, settings, hardware, max_context, lora.rank, vision.frozen, own_card)
    return VllmSampler(engine, model, settings, lora), encoder
