"""The generator that samples through a vLLM server, and sends it each version of the policy."""

import shutil
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import CancelledError, Future, InvalidStateError, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from secrets import token_hex
from typing import Any, Protocol

import torch

from cockpit.errors import CockpitError
from cockpit.generation.generator import Completion, Generator, Request
from cockpit.generation.vllm_client import VllmClient, VllmRefused

_MOST_AT_ONCE = 512


class WeightSender(Protocol):
    has_adapter: bool

    def save_adapter(self, folder: Path) -> None: ...

    def save_whole(self, folder: Path) -> None: ...

    def verify(self, sample: Callable[[Request], Completion]) -> None:
        """Raises unless `sample` speaks for the same model."""


class VllmGenerator:
    """Requests with images stay with `local`."""

    def __init__(
        self,
        client: VllmClient,
        weights: WeightSender,
        folder: Path,
        local: Generator,
        is_ours: bool,
        sleeps: bool,
    ) -> None:
        self._client, self._weights, self._folder, self._local = client, weights, folder, local
        self._is_ours, self._sleeps = is_ours, sleeps
        self.resources = ExitStack()
        """Closed with it, such as the server's process."""
        self._sends_adapters, self._base = weights.has_adapter, client.base_model()
        self._threads, self._lock = ThreadPoolExecutor(_MOST_AT_ONCE), threading.Lock()
        self._model, self._version = "", -1
        self._is_open = self._is_asleep = False
        self._held: list[tuple[Request, Future[Completion]]] = []
        self._unfinished: set[Future[Completion]] = set()
        self._calls: dict[str, list[Future[None]]] = {}
        """By the name of each version that the server has."""

    def submit(self, requests: Sequence[Request]) -> list[Future[Completion]]:
        futures = [self._local.submit([one])[0] if one.images else Future[Completion]() for one in requests]
        remote = [(one, future) for one, future in zip(requests, futures, strict=True) if not one.images]
        with self._lock:
            self._held += remote
            self._unfinished |= {future for _, future in remote}
            self._send_held()
        return futures

    def wait(self, futures: Collection[Future[Any]]) -> None:
        self._local.wait(futures)

    @contextmanager
    def serving(self, version: int) -> Iterator[None]:
        """Unless it sleeps, the server goes on afterwards, with the version that it has."""
        if self._is_asleep:
            torch.cuda.empty_cache()
            self._client.wake_up()
            self._is_asleep = False
        model = self._model if version == self._version else self._send_weights(version)
        with self._lock:
            self._model, self._version, self._is_open = model, version, True
            self._send_held()
        self._drop_old_adapters()
        with self._local.serving(version):
            yield
        if self._sleeps:
            self._drain()
            self._client.sleep()
            self._is_asleep = True

    def cancel(self) -> None:
        self._local.cancel()
        with self._lock:
            futures, self._unfinished, self._held = self._unfinished, set(), []
        for future in futures:
            with suppress(InvalidStateError):
                future.set_exception(CancelledError())

    def close(self) -> None:
        self.cancel()
        self._threads.shutdown(wait=False, cancel_futures=True)
        for name in self._calls if self._sends_adapters and not self._is_ours else ():
            with suppress(CockpitError):
                self._client.unload_adapter(name)
        self.resources.close()

    def _send_weights(self, version: int) -> str:
        """Under a new name each time, or the server would reuse what it has cached of an earlier one."""
        name, is_first = f"cockpit-{version}-{token_hex(4)}", not self._model
        if self._sends_adapters:
            self._weights.save_adapter(self._folder / name)
            try:
                self._client.load_adapter(name, self._folder / name)
            except VllmRefused:
                if self._is_ours or not is_first:
                    raise
                self._sends_adapters = False  # a server from `trl vllm-serve` takes only whole weights
        if not self._sends_adapters:
            self._drain()
            self._load_whole(self._folder / "whole")
            name = self._base
        self._calls.setdefault(name, [])
        if is_first:
            self._weights.verify(lambda request: self._client.complete(name, request))
        return name

    def _load_whole(self, folder: Path) -> None:
        self._weights.save_whole(folder)
        try:
            self._client.load_weights(folder)
        except VllmRefused as error:
            if self._is_ours:
                raise
            remedy = "Start it as docs/sampling.md says, on a machine that can read the run's folder."
            raise CockpitError(f"The server takes neither an adapter nor weights. {error}", remedy) from error
        finally:
            shutil.rmtree(folder)

    def _drop_old_adapters(self) -> None:
        for name in list(self._calls):
            with self._lock:
                calls = self._calls[name] = [call for call in self._calls[name] if not call.done()]
            if name != self._model and not calls:
                del self._calls[name]
                self._client.unload_adapter(name)
                shutil.rmtree(self._folder / name)

    def _drain(self) -> None:
        with self._lock:
            self._is_open = False
        wait([call for calls in self._calls.values() for call in calls])

    def _send_held(self) -> None:
        if self._is_open:
            held, self._held, target = self._held, [], (self._model, self._version)
            self._calls[self._model] += [self._threads.submit(self._ask, *target, *one) for one in held]

    def _ask(self, model: str, version: int, request: Request, future: Future[Completion]) -> None:
        with suppress(InvalidStateError):  # it has been cancelled meanwhile
            try:
                completion = self._client.complete(model, request)
            except Exception as error:
                future.set_exception(error)
            else:
                completion.version = version
                future.set_result(completion)
        with self._lock:
            self._unfinished.discard(future)
