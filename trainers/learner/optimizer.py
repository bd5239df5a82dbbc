"""The optimiser over a policy's trainable weights, and its state as named tensors."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils import clip_grad_norm_, parameters_to_vector, vector_to_parameters

from trainers.common.out_of_memory import explaining_memory
from trainers.config.settings import LearnerSettings
from trainers.distributed.sharding import local_part, placed_like, whole
from trainers.modeling import offloading
from trainers.modeling.policy import Policy

MUON_TEMPORARIES = 5  # of a matrix's size, at most, during its step


def learning_rate(settings: LearnerSettings, update: int, updates: int) -> float:
    """The scheduled learning rate for `update`, which counts from 1, in a run of `updates`."""
    if update <= settings.warmup:
        return settings.lr * update / max(settings.warmup, 2)  # 1 / 1 would be no warm-up
    elapsed = (update - settings.warmup - 1) / (updates - settings.warmup)
    factors = {"constant": 1.0, "linear": 1 - elapsed, "cosine": (1 + math.cos(math.pi * elapsed)) / 2}
    return settings.lr * factors[settings.schedule]


def takes_several_steps(settings: LearnerSettings) -> bool:
    """Whether an update may run the model again after it has changed the weights."""
    return settings.minibatches * settings.epochs > 1 or settings.minibatch_size > 0


class Muon(torch.optim.Optimizer):
    """Momentum made orthogonal (Jordan et al., 2024), scaled so that AdamW's learning rates carry over.

    torch's own Muon always iterates in bfloat16, which most CPUs emulate many times slower.
    """

    def __init__(self, matrices: Iterable[Tensor], weight_decay: float) -> None:
        super().__init__(matrices, {"lr": 0.0, "weight_decay": weight_decay, "momentum": 0.9})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        for weight in group["params"]:
            if weight.grad is None:
                continue
            if not self.state[weight]:
                self.state[weight]["momentum"] = torch.zeros_like(weight)
            momentum = self.state[weight]["momentum"].lerp_(weight.grad, 1 - group["momentum"])
            nesterov = whole(weight.grad.lerp(momentum, group["momentum"]))
            direction = placed_like(orthogonalise(nesterov), weight)
            weight.mul_(1 - group["lr"] * group["weight_decay"])
            weight.sub_(direction, alpha=group["lr"] * 0.2 * math.sqrt(max(weight.shape)))


def orthogonalise(matrix: Tensor) -> Tensor:
    """Five Newton-Schulz steps on [rows, columns], which bring every singular value near 1."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalise(matrix.T).T
    matrix = matrix / matrix.norm().clamp(min=1e-12)
    for _ in range(5):
        gram = matrix @ matrix.T
        polynomial = torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        matrix = torch.addmm(matrix, polynomial, matrix, beta=3.4445)
    return matrix


class Optimizer:
    """AdamW, or Muon for the hidden matrices and AdamW for the rest.

    With `offloads`, the moments stay on the host, and each weight's are on the card only for its own step.
    """

    def __init__(self, policy: Policy, settings: LearnerSettings) -> None:
        self._weights = policy.trainable()
        self.offloads = False
        self.steps = 0  # how many steps have begun to change the weights
        self._changing = False
        self._device = policy.device
        self._ranks = policy.ranks
        self._max_grad_norm = settings.max_grad_norm
        embeddings = [layer for layer in policy.model.modules() if isinstance(layer, torch.nn.Embedding)]
        embeddings.append(policy.model.get_output_embeddings())
        matrices: list[Tensor] = []
        others: list[Tensor] = []
        for weight in self._weights.values():
            hidden = weight.ndim == 2 and all(weight is not layer.weight for layer in embeddings)
            (matrices if hidden and settings.optimizer == "muon" else others).append(weight)
        self._largest_matrix = max((matrix.numel() for matrix in matrices), default=0)
        self._parts: list[torch.optim.Optimizer] = [Muon(matrices, settings.weight_decay)] if matrices else []
        if others:
            betas, decay = (0.9, settings.beta2), settings.weight_decay
            self._parts.append(torch.optim.AdamW(others, betas=betas, weight_decay=decay, fused=True))

    def zero_grad(self) -> None:
        for part in self._parts:
            part.zero_grad()

    def step(self, lr: float) -> float:
        """Clip the gradient and take a step, unless it is not finite. Returns its norm before clipping."""
        if self._ranks.replicated:
            gradients = [weight.grad for weight in self._weights.values() if weight.grad is not None]
            vector_to_parameters(self._ranks.mean(parameters_to_vector(gradients)), gradients)
        norm = float(whole(clip_grad_norm_(self._weights.values(), self._max_grad_norm)))
        if math.isfinite(norm):
            with explaining_memory("step"):
                self._try_workspace()
                self._changing = False
                for part in self._parts:
                    part.param_groups[0]["lr"] = lr
                    (self._step_by_weight if self.offloads else self._step)(part)
        self.zero_grad()
        return norm

    @torch.no_grad()
    def weights_are_finite(self) -> bool:
        # A sum is finite only if its terms are, and takes no memory to find.
        sums = torch.stack([local_part(weight).sum() for weight in self._weights.values()])
        return all(self._ranks.gather(bool(sums.isfinite().all())))

    def state(self) -> dict[str, Tensor]:
        """The trainable weights and their moments, as "<what>/<weight's name>"."""
        tensors = {}
        for name, weight in self._weights.items():
            tensors[f"weights/{name}"] = weight.detach()
            for part in self._parts:
                tensors |= {f"{key}/{name}": value for key, value in part.state.get(weight, {}).items()}
        return tensors

    @torch.no_grad()
    def load_state(self, tensors: Mapping[str, Tensor]) -> None:
        moments: dict[Tensor, dict[str, Tensor]] = {}
        for path, tensor in tensors.items():
            key, _, name = path.partition("/")
            weight = self._weights[name]
            placed = placed_like(tensor, weight) if tensor.ndim else tensor.to(self._device)
            if key == "weights":
                weight.copy_(placed)
            else:
                moments.setdefault(weight, {})[key] = self._kept(placed.clone())
        for part in self._parts:  # load_state_dict would bring all the moments to the card
            part.state.clear()
            part.state.update({w: moments[w] for w in part.param_groups[0]["params"] if w in moments})

    def _kept(self, tensor: Tensor) -> Tensor:
        """A moment where it is kept. A count of steps stays on the card."""
        return offloading.to_host(tensor) if self.offloads and tensor.ndim else tensor

    def _try_workspace(self) -> None:
        """Ask for the step's temporary memory at once, so that a lack of it shows before anything changes."""
        moments = 2 * max(local_part(weight).numel() for weight in self._weights.values()) * self.offloads
        torch.empty(moments + MUON_TEMPORARIES * self._largest_matrix, device=self._device)

    def _step(self, part: torch.optim.Optimizer) -> None:
        known = set(part.state)
        try:
            part.step()
        except BaseException:
            # Fused AdamW allocates all that it needs before it writes, so it fails with nothing changed.
            if isinstance(part, Muon):
                self._count_step()
            for weight in part.state.keys() - known:
                del part.state[weight]
            raise
        self._count_step()

    def _count_step(self) -> None:
        self.steps += not self._changing
        self._changing = True

    @torch.no_grad()
    def _step_by_weight(self, part: torch.optim.Optimizer) -> None:
        (group,) = part.param_groups
        weights = group["params"]
        try:
            for weight in (weight for weight in weights if weight.grad is not None):
                self._step_one(part, weight)
        finally:
            group["params"] = weights

    def _step_one(self, part: torch.optim.Optimizer, weight: Tensor) -> None:
        part.param_groups[0]["params"] = [weight]
        kept = part.state.get(weight, {})
        if kept:
            part.state[weight] = {key: offloading.to_card(value, self._device) for key, value in kept.items()}
        self._step(part)
        state = part.state[weight]
        for key, value in state.items():
            if key in kept and value.ndim:
                offloading.copy_into(kept[key], value)
            state[key] = kept[key] if key in kept and value.ndim else self._kept(value)
