"""Writing a finished run's model as folders that transformers and peft open."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from agentgym.common.files import atomic_folder
from trainers.common import checksums
from trainers.config import model_settings
from trainers.config.settings import (
    ChatSettings,
    HardwareSettings,
    LoraSettings,
    SamplingSettings,
    VisionSettings,
)
from trainers.modeling import models
from trainers.modeling.multimodal.processors import copy_processor
from trainers.modeling.policy import Policy
from trainers.storage.run_folder import RunFolder


@dataclass(frozen=True)
class Exporter:
    parent: str  # the model that the run started from
    chat: ChatSettings
    sampling: SamplingSettings
    vision: VisionSettings
    hardware: HardwareSettings

    def export(self, policy: Policy, lora: LoraSettings, source: str, folder: RunFolder) -> None:
        """Write `model/`, and any `adapter/`. Merging an adapter leaves the policy unfit to train."""
        ranks, weights, exported = policy.ranks, policy.stream_weights(), policy
        # Merged into a bfloat16 base, much of an adapter's change would be rounded away.
        copies = ranks.sharded or bool(lora.rank and policy.dtype != torch.float32)

        def open_copy() -> None:
            nonlocal exported
            exported = self._load_on_cpu(source, lora)

        def write() -> None:
            model = exported.model
            if lora.rank:
                self._write(model, exported, folder.adapter, save_embedding_layers=False)
            self._write(model.merge_and_unload() if lora.rank else model, exported, folder.model)

        if copies:
            ranks.by_leader(open_copy)
            if ranks.leads:
                exported.load_weights(weights)
            weights.drain()
        ranks.by_leader(write)

    def export_checkpoint(self, checkpoint: Path, target: Path) -> None:
        policy = self._load_on_cpu(str(checkpoint))
        self._write(policy.model, policy, target)

    def _load_on_cpu(self, source: str, lora: LoraSettings | None = None) -> Policy:
        hardware = replace(self.hardware, device="cpu", dtype="float32")
        return models.load_policy(source, hardware, lora, vision=self.vision)

    def _write(self, model: Any, policy: Policy, target: Path, **options: Any) -> None:
        with atomic_folder(target) as staging:
            model.save_pretrained(staging, **options)
            policy.tokenizer.save_pretrained(staging)
            if policy.vision:
                copy_processor(policy.tokenizer.name_or_path, staging)
            model_settings.write(staging, self.parent, self.chat, self.sampling, self.vision)
            checksums.write_for_model(staging)
