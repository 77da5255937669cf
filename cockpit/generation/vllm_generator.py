"""The generator that samples through a vLLM server, and sends it each version of the policy."""

import shutil
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import CancelledError, Future, InvalidStateError, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from secrets import token_hex
from typing import Any, Protocol

from cockpit.errors import CockpitError
from cockpit.generation.generator import Completion, Generator, Request
from cockpit.generation.vllm_client import VllmClient, VllmRefused

_MOST_AT_ONCE = 512


class WeightSender(Protocol):
    def save_adapter(self, folder: Path) -> None: ...

    def save_whole(self, folder: Path) -> None: ...

    def free_cached_memory(self) -> None: ...

    def verify(self, sample: Callable[[Request], Completion]) -> None:
        """Raise unless `sample` draws from the same model."""

    def verify_adapter(self, send_and_sample: Callable[[Request], Completion]) -> None:
        """Raise unless every layer of an adapter that is sent has its effect."""


@dataclass(eq=False)
class VllmGenerator:
    """A generator that samples through vLLM. Requests with images stay with `local`."""

    client: VllmClient
    weights: WeightSender
    folder: Path
    local: Generator
    is_ours: bool
    sleeps: bool
    sends_adapters: bool
    verifies: bool

    def __post_init__(self) -> None:
        self.resources = ExitStack()
        """What is closed with the generator, such as the server's process."""
        self._base = self.client.base_model()
        self._threads = ThreadPoolExecutor(_MOST_AT_ONCE)
        self._lock = threading.Lock()
        self._model = ""
        self._version = -1
        self._versions_sent = 0
        self._is_open = self._is_asleep = False
        self._held: list[tuple[Request, Future[Completion]]] = []
        self._unfinished: set[Future[Completion]] = set()
        self._calls: dict[str, list[Future[None]]] = {}
        """The calls that have been sent, by the name of each version that the server has."""

    def submit(self, requests: Sequence[Request]) -> list[Future[Completion]]:
        futures = [self.local.submit([one])[0] if one.images else Future[Completion]() for one in requests]
        remote = [(one, future) for one, future in zip(requests, futures, strict=True) if not one.images]
        with self._lock:
            self._held += remote
            self._unfinished |= {future for _, future in remote}
            self._send_held()
        return futures

    def wait(self, futures: Collection[Future[Any]]) -> None:
        self.local.wait(futures)

    @contextmanager
    def serving(self, version: int) -> Iterator[None]:
        """Sample from this version. Unless the server sleeps, it goes on with that version afterwards."""
        if self._is_asleep:
            self.weights.free_cached_memory()
            self.client.wake_up()
            self._is_asleep = False
        model = self._model if version == self._version else self._send_weights(version)
        with self._lock:
            self._model = model
            self._version = version
            self._is_open = True
            self._send_held()
        self._drop_old_adapters()
        with self.local.serving(version):
            yield
        if self.sleeps:
            self._drain()
            self.client.sleep()
            self._is_asleep = True

    def cancel(self) -> None:
        self.local.cancel()
        with self._lock:
            futures, self._unfinished = self._unfinished, set()
            self._held = []
        for future in futures:
            with suppress(InvalidStateError):
                future.set_exception(CancelledError())

    def close(self) -> None:
        self.cancel()
        self._threads.shutdown(wait=False, cancel_futures=True)
        if self.sends_adapters and not self.is_ours:
            for name in self._calls:
                with suppress(CockpitError):
                    self.client.unload_adapter(name)
        self.resources.close()

    def _send_weights(self, version: int) -> str:
        """Send the weights and return their name, which is new so that the server reuses no earlier cache."""
        name, is_first = f"cockpit-{version}-{token_hex(4)}", not self._versions_sent
        if self.sends_adapters:
            self.weights.save_adapter(self.folder / name)
            try:
                self.client.load_adapter(name, self.folder / name)
            except VllmRefused:
                if self.is_ours or not is_first:
                    raise
                self.sends_adapters = False  # A server from `trl vllm-serve` takes only whole weights.
        if not self.sends_adapters:
            self._drain()
            self._load_whole(self.folder / "whole")
            name = self._base
        self._calls.setdefault(name, [])
        if self.verifies and self._versions_sent < 2:  # The second is the first that training has changed.
            self.weights.verify(lambda request: self.client.complete(name, request))
        if self.verifies and is_first and self.sends_adapters:
            self.weights.verify_adapter(self._try_adapter)
        self._versions_sent += 1
        return name

    def _try_adapter(self, request: Request) -> Completion:
        self.weights.save_adapter(folder := self.folder / f"cockpit-trial-{token_hex(4)}")
        self.client.load_adapter(folder.name, folder)
        try:
            return self.client.complete(folder.name, request)
        finally:
            self.client.unload_adapter(folder.name)
            shutil.rmtree(folder)

    def _load_whole(self, folder: Path) -> None:
        self.weights.save_whole(folder)
        try:
            self.client.load_weights(folder)
        except VllmRefused as error:
            if self.is_ours:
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
                self.client.unload_adapter(name)
                shutil.rmtree(self.folder / name)

    def _drain(self) -> None:
        with self._lock:
            self._is_open = False
        wait([call for calls in self._calls.values() for call in calls])

    def _send_held(self) -> None:
        if self._is_open:
            held, self._held = self._held, []
            target = self._model, self._version
            self._calls[self._model] += [self._threads.submit(self._ask, *target, *one) for one in held]

    def _ask(self, model: str, version: int, request: Request, future: Future[Completion]) -> None:
        with suppress(InvalidStateError):  # The request may have been cancelled meanwhile.
            try:
                completion = self.client.complete(model, request)
            except Exception as error:
                future.set_exception(error)
            else:
                completion.version = version
                future.set_result(completion)
        with self._lock:
            self._unfinished.discard(future)
