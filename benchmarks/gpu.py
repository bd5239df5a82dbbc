"""Two updates in each published preset's shape: tokens a second, idle time, and memory beside the plan's.

The models have random weights, so nothing is downloaded. On a CUDA card they have the real dimensions.
Elsewhere they are small, to show that the benchmark runs. docs/speed.md explains the fields.
"""

import json
import multiprocessing
import random
import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import tyro

from agentgym.common.files import write_atomic
from agentgym.errors import check_known
from benchmarks import gpu_meters
from benchmarks.gpu_models import random_model, shaped_config
from benchmarks.gpu_updates import Case, measure
from benchmarks.gpu_workloads import WORKLOADS
from trainers.modeling.models import choose_device, choose_dtype
from trainers.modeling.policy import Policy
from trainers.samplers.base import Request
from trainers.samplers.torch_backend.sampler import TorchSampler

FIRST = "alfworld-published"
GROUP = 8


def device_rates(name: str, small: bool) -> dict[str, Any]:
    """The matrix rate, and decoding against transformers' `generate`, with prefill and at one length."""
    device = choose_device(name)
    dtype, on_a_card = choose_dtype("auto", device), device.type == "cuda"
    tasks, prompt, reply = (2, 64, 16) if small else (16, 512, 256)
    config = shaped_config("Qwen/Qwen2.5-1.5B-Instruct", small)
    policy, rng = Policy(random_model(config, device, dtype), None, dtype), random.Random(0)
    prompts = [tuple(rng.choices(range(config.vocab_size), k=prompt)) for _ in range(tasks)]

    def ours(graphs: bool) -> None:
        requests = [Request(n, prompts[n // GROUP], n, reply) for n in range(tasks * GROUP)]
        TorchSampler(policy, graphs).generate(requests)

    def theirs() -> None:
        ids = torch.tensor(prompts, device=device).repeat_interleave(GROUP, 0)
        options = {"max_new_tokens": reply, "do_sample": True, "top_k": 0, "pad_token_id": 0}
        drawn = policy.model.generate(ids, attention_mask=torch.ones_like(ids), eos_token_id=None, **options)
        assert drawn.shape[1] == prompt + reply

    def rate(decode: Callable[[], None]) -> int:
        decode()  # loads kernels
        return round(tasks * GROUP * reply / gpu_meters.seconds(decode, device))

    rates = {"generate": rate(theirs), "agentgym": rate(lambda: ours(True))}
    if on_a_card:
        rates["without_graphs"] = rate(lambda: ours(False))
    return {
        "device": torch.cuda.get_device_name(device) if on_a_card else device.type,
        "dtype": str(dtype).removeprefix("torch."),
        "matrix_tflops": round(gpu_meters.matrix_rate(512 if small else 8192, device, dtype) / 1e12, 4),
        "decoded_tokens_a_second": rates,
        "speedup": round(rates["agentgym"] / rates["generate"], 2),
    }


def apart(limit: float, work: Callable[..., dict[str, Any]], *arguments: Any) -> dict[str, Any]:
    """`work`'s result from a new process, which starts with no memory taken and no kernel cached."""
    if not limit:
        return work(*arguments)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        try:
            return pool.apply_async(work, arguments).get(limit)
        except multiprocessing.TimeoutError:
            return {"failed": f"No result in {limit:g} seconds."}
        except Exception as error:  # the other cases are still worth having
            print(error.__cause__, file=sys.stderr)  # its traceback
            return {"failed": f"{type(error).__name__}: {error}"}


def run(
    out: Path | None = None,
    device: str = "auto",
    small: bool = False,
    lora: int = 0,
    presets: tuple[str, ...] = tuple(WORKLOADS),
    cudnn: bool = True,
    compile: bool = False,
    limit: float = 240.0,
) -> dict[str, Any]:
    """Measure a device.

    Args:
        out: A JSON file, which is rewritten after each case.
        device: A torch device.
        small: Use tiny models on a card too.
        lora: Train adapters of this rank.
        presets: Those to run.
        cudnn: Also run a short ALFWorld case with cuDNN attention off, and with it on.
        compile: Set hardware.compile.
        limit: The seconds that each case's process may take. With 0 all run in this one, with no limit.
    """
    for preset in presets:
        check_known("preset", preset, WORKLOADS)
    small = small or not (torch.cuda.is_available() and device.startswith(("auto", "cuda")))
    workloads = {name: work.shrunk() if small else work for name, work in WORKLOADS.items()}
    settings = {"hardware": {"device": device, "compile": compile}, "lora": {"rank": lora}}
    cases = {("presets", name): Case(name, workloads[name], small, False, settings) for name in presets}
    short = replace(workloads[FIRST], tasks=1 if small else 2, steps=2)
    for name, allowed in (("off", False), ("on", True)) if cudnn else ():
        cases["cudnn_attention", name] = Case(FIRST, short, small, allowed, settings)

    result = {"format": 2, "small": small, **apart(limit, device_rates, device, small)}
    if "failed" in result:
        raise SystemExit(result["failed"])
    for (section, name), case in cases.items():
        print(f"{section}: {name}", file=sys.stderr)
        with tempfile.TemporaryDirectory() as folder:
            found = apart(limit, measure, case, result["matrix_tflops"] * 1e12, Path(folder))
        result.setdefault(section, {})[name] = found
        if (section, name) == ("presets", FIRST) and "updates" in found:
            headline = ("learner_tokens_a_second", "learner_share_of_matrix_rate", "logprob_gap")
            result |= {key: found["updates"][-1][key] for key in headline} | {"peak_gb": found["peak_gb"]}
        if out:
            write_atomic(out, json.dumps(result, indent=1) + "\n")
    return result


if __name__ == "__main__":
    measured = tyro.cli(run)
    print(json.dumps(measured, indent=1))
    sys.exit(any("failed" in case for case in measured.get("presets", {}).values()))
