"""A vLLM server that the user has started, reached over HTTP."""

import asyncio
import json
import os
import threading
from collections.abc import Coroutine
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import httpx

from agentgym.errors import InputError, require
from trainers.common.errors import TrainingStopped
from trainers.config.settings import HardwareSettings, VllmSettings
from trainers.data.inline_media import data_url
from trainers.modeling import models
from trainers.modeling.multimodal.vision import Vision
from trainers.modeling.weight_stream import WeightStream
from trainers.samplers.vllm_backend.sampler import WAIT_SECONDS, Adapter, Engine, Generation, Prompt

T = TypeVar("T")

_TIMEOUT = httpx.Timeout(1800, connect=10)
_WITH_IMAGES = "/inference/v1/generate"  # the only route that takes images beside token ids
_NEEDED_FOR = {
    _WITH_IMAGES: "--enable-scale-out",
    "/reset_prefix_cache": "VLLM_SERVER_DEV_MODE=1",
    "/server_info": "VLLM_SERVER_DEV_MODE=1",
    "/v1/load_lora_adapter": "VLLM_ALLOW_RUNTIME_LORA_UPDATING=1 and --enable-lora",
}


class ServerEngine(Engine):
    def __init__(self, settings: VllmSettings, hardware: HardwareSettings, vision: Vision | None) -> None:
        self._vision = vision
        self._url = settings.url.rstrip("/").removesuffix("/v1")
        self._device = models.choose_device(hardware.device)
        self._dtype = models.choose_dtype(hardware.dtype, self._device)
        if settings.transfer == "nccl":
            require("vllm", "vllm")
            if self._device.type != "cuda":
                raise InputError("vllm.transfer = nccl needs a CUDA card. Use files.")
        key = os.environ.get("VLLM_API_KEY")
        self._client = httpx.AsyncClient(
            base_url=self._url,
            headers={"Authorization": f"Bearer {key}"} if key else {},
            timeout=_TIMEOUT,
            # The server closes idle connections, and one that it has just closed would lose a request.
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=0),
        )
        self._slots = asyncio.Semaphore(hardware.sampler_slots)  # the server batches whatever is in flight
        self._ended = threading.Event()
        # Unlike a thread, a task can be cancelled. That hangs up, and the server then aborts the request.
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._transfer: Any = None
        self.untied_weights: dict[str, str] = {}
        try:
            self._model, self.max_context = self._served_model()
            self._check_settings()
        except TrainingStopped as error:
            self.close()
            raise InputError(str(error)) from error

    def start(self, prompt: Prompt, adapter: Adapter | None) -> Future[Generation]:
        future = self._run(self._generate(adapter[0] if adapter else self._model, prompt))
        future.add_done_callback(lambda _: self._ended.set())
        return future

    def wait(self) -> None:
        self._ended.wait(WAIT_SECONDS)
        self._ended.clear()

    def swap_adapter(self, old: Adapter | None, new: Adapter | None) -> None:
        if new:
            self.call("/v1/load_lora_adapter", {"lora_name": new[0], "lora_path": str(new[1])})
        if old:
            with suppress(TrainingStopped):  # a server that is gone has nothing to unload
                self.call("/v1/unload_lora_adapter", {"lora_name": old[0]})

    def reload_weights(self, folder: Path) -> None:
        self.call("/collective_rpc", {"method": "reload_weights", "kwargs": {"weights_path": str(folder)}})

    def send_weights(self, weights: WeightStream) -> None:
        from trainers.samplers.vllm_backend.transfer import GpuTransfer, Source

        if not self._transfer:
            gpus = self.call("/get_world_size", method="GET").json()["world_size"]
            self._transfer = GpuTransfer.to_server(
                self._url, gpus, Source(weights, self._device, self._dtype)
            )
        self._transfer.send(weights)

    def reset_caches(self) -> None:
        if not self.call("/reset_prefix_cache?reset_running_requests=true").json()["success"]:
            raise TrainingStopped("The vLLM server could not empty its prefix cache. Is it serving others?")
        if self._vision:
            self.call("/reset_encoder_cache")

    def close(self) -> None:
        if self._loop.is_closed():
            return
        self._run(self._hang_up()).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def call(self, path: str, body: dict[str, Any] | None = None, method: str = "POST") -> httpx.Response:
        return self._run(self._request(path, body, method)).result()

    def _run(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    async def _hang_up(self) -> None:
        tasks = asyncio.all_tasks() - {asyncio.current_task()}
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await self._client.aclose()

    async def _request(self, path: str, body: dict[str, Any] | None, method: str = "POST") -> httpx.Response:
        try:
            response = await self._client.request(method, path, json=body)
        except httpx.HTTPError as error:
            cause = str(error) or type(error).__name__
            raise TrainingStopped(f"The vLLM server at {self._url} does not answer: {cause}") from error
        route = path.partition("?")[0]
        if response.status_code == 404 and route in _NEEDED_FOR and "error" not in response.text:
            raise TrainingStopped(f"The vLLM server has no {route}. Start it with {_NEEDED_FOR[route]}.")
        if not response.is_success:
            raise TrainingStopped(
                f"The vLLM server answered {response.status_code} to {route}: {response.text[:300]}"
            )
        return response

    async def _generate(self, model: str, prompt: Prompt) -> Generation:
        async with self._slots:
            try:
                return await (self._ask_with_images if self._vision else self._ask)(model, prompt)
            except (ValueError, LookupError, TypeError) as error:
                raise TrainingStopped(
                    f"The answer of {self._url} lacks a reply's tokens or log-probabilities: {error!r}"
                ) from error

    async def _ask(self, model: str, prompt: Prompt) -> Generation:
        body = {"model": model, "prompt": prompt.ids, **prompt.parameters, "return_token_ids": True}
        (choice,) = (await self._request("/v1/completions", body)).json()["choices"]
        logprobs = choice["logprobs"]["token_logprobs"]
        return Generation(choice["prompt_token_ids"], choice["token_ids"], logprobs)

    async def _ask_with_images(self, model: str, prompt: Prompt) -> Generation:
        body = {
            "model": model,
            "token_ids": prompt.ids,
            "content_parts": [
                {"type": "image_url", "url": data_url("image/png", image.data), "uuid": image.key}
                for image in prompt.media
            ],
            "sampling_params": prompt.parameters,
            "return_token_ids": True,
        }
        answer = (await self._request(_WITH_IMAGES, body)).json()
        (choice,) = answer["choices"]
        logprobs = [token["logprob"] for token in choice["logprobs"]["content"]]
        return Generation(answer["prompt_token_ids"], choice["token_ids"], logprobs)

    def _served_model(self) -> tuple[str, int]:
        try:
            served = self.call("/v1/models", method="GET").json()["data"]
            base = next(model for model in served if not model.get("parent"))
            return base["id"], base["max_model_len"]
        except (ValueError, LookupError, TypeError, StopIteration) as error:
            raise TrainingStopped(
                f"{self._url} is not a vLLM server: it lists its models in another format."
            ) from error

    def _check_settings(self) -> None:
        # A forced token has log-probability 0, unless the server reports them from before its filters.
        forced = {"max_tokens": 1, "allowed_token_ids": [7], "logprobs": 0, "temperature": 1.0}
        if self.start(Prompt([5, 6], forced), None).result().logprobs[0] < -1e-3:
            raise TrainingStopped("Start the vLLM server with --logprobs-mode processed_logprobs.")
        if self._vision and self._vision.options:
            self._check_processor(self._vision.options)
        self.reset_caches()

    def _check_processor(self, options: dict[str, Any]) -> None:
        """The server must have these options: requests cannot carry them, and some change only pixels."""
        served = self.call("/server_info?config_format=json", method="GET").json()["vllm_config"]
        images = served["model_config"]["multimodal_config"] or {}
        in_use, wanted = images.get("mm_processor_kwargs") or {}, json.dumps(options)
        if images.get("mm_device_do_normalize") or not json.loads(wanted).items() <= in_use.items():
            raise TrainingStopped(
                f"Start the vLLM server with --no-mm-device-do-normalize --mm-processor-kwargs '{wanted}', "
                "so that it follows this run's vision.processor."
            )
