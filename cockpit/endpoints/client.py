"""Asking an OpenAI-compatible server. Its failures are retried, and never pass for answers."""

import os
import re
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any, TypeVar
from urllib.parse import urlsplit

import httpx

from cockpit.config.profiles import is_loopback
from cockpit.data.rows import Message, Refused, Row
from cockpit.endpoints.protocol import Reply, parse_reply, wire_messages
from cockpit.errors import InputError, Paused, suggest
from cockpit.text import one_line

Result = TypeVar("Result")

CONCURRENCY = 16
_TIMEOUT = httpx.Timeout(600, connect=10)
_LONGEST_WAIT, _WHEN_ASKED_AGAIN = 15, 0.7
_REMEDIES = {402: "Check the account's credit."} | dict.fromkeys(
    (404, 405, 501), "Check the URL and the model's name."
)


def is_url(name: str) -> bool:
    return name.lower().startswith(("http://", "https://"))


def base_url(url: str) -> str:
    """A fragment names the model, and is not part of it."""
    try:
        parts = urlsplit(url)
        is_valid = is_url(url) and parts.hostname and httpx.URL(url) and parts.port != 0
    except (ValueError, httpx.InvalidURL):
        is_valid = False
    if not is_valid:
        raise InputError(f"{one_line(url)} is no URL.", "One looks like http://127.0.0.1:8000/v1.")
    if parts.username or parts.password or parts.query:
        raise InputError(
            f"The URL of {parts.hostname} has a password or a query.", "Give a key by its variable."
        )
    return (
        f"{parts.scheme}://{parts.netloc}{parts.path.rstrip('/').removesuffix('/chat/completions') or '/v1'}"
    )


def key_in(variable: str | None) -> str | None:
    """The name is never repeated, in case it is the key itself."""
    key = os.environ.get(variable or "", "").strip()
    if variable and not (key and key.isascii() and key.isprintable()):
        raise InputError(
            "The variable that should hold the key is not set to one.", "Give its name, without $."
        )
    return key or None


def _asked_wait(headers: httpx.Headers) -> float | None:
    """Return the seconds after which a server wants to be asked again, if it says."""
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        if re.fullmatch(r"\d+(\.\d*)?", headers.get(name, "")):
            return float(headers[name]) * unit
    with suppress(ValueError):
        return max(parsedate_to_datetime(headers.get("retry-after", "")).timestamp() - time.time(), 0)
    return None


class Endpoint:
    def __init__(
        self,
        url: str,
        model: str | None,
        key_variable: str | None,
        patience: float,
        wait: Callable[[float, str], None] = lambda seconds, _: time.sleep(seconds),
        key: str | None = None,
    ) -> None:
        """`wait` sleeps through a back-off, given its length and its reason."""
        self.url, self._key = base_url(url), key or key_in(key_variable)
        self._wanted, self._patience, self._wait = model or urlsplit(url).fragment, patience, wait
        self._model: dict[str, Any] = {}
        self._length_key = "max_tokens"
        self._http = httpx.Client(
            headers={"Authorization": f"Bearer {self._key}"} if self._key else {},
            timeout=_TIMEOUT,
            limits=httpx.Limits(max_connections=None),
            trust_env=not is_loopback(urlsplit(url).hostname),
        )

    def model(self) -> dict[str, Any]:
        """As the server lists it. It must be named where there are several."""
        if not self._model:
            listed = {str(one["id"]): one for one in self._retrying(self._listed)}
            if not self._wanted and len(listed) > 1:
                raise InputError(f"{self.url} serves several models. Name one.", suggest("", listed))
            name = self._wanted or next(iter(listed), "default")
            self._model = listed.get(name) or {"id": name}
        return self._model

    def chat(
        self,
        messages: Sequence[Message],
        row: Row,
        read: Callable[[Reply], Result],
        length: int,
        **sampling: Any,
    ) -> Result:
        """`read` may raise ValueError to have it asked again. Raises Refused for a bad prompt."""
        body = {"model": self.model()["id"], "messages": wire_messages(messages, row.get("images") or ())}
        body |= {key: row[key] for key in ("tools", "chat_template_kwargs") if row.get(key)} | sampling

        def attempt() -> Result:
            response = self._send("POST", "/chat/completions", json=body | {self._length_key: length})
            if response.status_code == 400 and "max_completion_tokens" in response.text:
                self._length_key = "max_completion_tokens"
                response = self._send("POST", "/chat/completions", json=body | {self._length_key: length})
            if response.status_code == 400 and "temperature" in response.text:  # reasoning models take none
                body.pop("temperature", None)
                response = self._send("POST", "/chat/completions", json=body | {self._length_key: length})
            if response.status_code in (400, 413, 422):
                raise Refused(self._told(response))
            if not response.is_success:
                remedy = _REMEDIES.get(response.status_code, "Check the URL." if response.is_redirect else "")
                raise InputError(f"{self.url} {self._told(response)}.", remedy)
            reply = parse_reply(response.json())
            if body.get("temperature") == 0:
                body["temperature"] = _WHEN_ASKED_AGAIN  # if `read` refuses it, greedy would say the same
            return read(reply)

        return self._retrying(attempt)

    def close(self) -> None:
        self._http.close()

    def _listed(self) -> list[dict[str, Any]]:
        """Some servers have no list."""
        response = self._send("GET", "/models")
        with suppress(ValueError, LookupError, TypeError):
            return [one for one in response.json()["data"] if "id" in one]
        return []

    def _send(self, method: str, path: str, **options: Any) -> httpx.Response:
        response = self._http.request(method, self.url + path, **options)
        if response.status_code in (401, 403):
            remedy = "Check the key." if self._key else "Name the variable that holds its key."
            raise InputError(f"{self.url} {self._told(response)}.", remedy)
        if response.status_code in (408, 409, 429) or (
            response.is_server_error and response.status_code != 501
        ):
            raise httpx.HTTPStatusError(self._told(response), request=response.request, response=response)
        return response

    def _retrying(self, attempt: Callable[[], Result]) -> Result:
        failures, since = 0, None
        while True:
            try:
                return attempt()
            except (httpx.HTTPError, ValueError) as error:
                reason, since = self._masked(str(error) or type(error).__name__), since or time.monotonic()
                left = self._patience - (time.monotonic() - since)
                if failures and left <= 0:
                    raise Paused(f"{self.url} kept failing for {self._patience:g} s: {reason}.") from None
                asked = _asked_wait(error.response.headers) if hasattr(error, "response") else None
                seconds = min(0.25 * 2**failures, _LONGEST_WAIT) if asked is None else asked
            self._wait(min(seconds, max(left, 0)), f"{self.url} failed: {reason}.")
            failures = min(failures + 1, 10)

    def _told(self, response: httpx.Response) -> str:
        text = response.text
        with suppress(ValueError, LookupError, TypeError):
            text = str(response.json()["error"]["message"])
        return f"answered {response.status_code}: {self._masked(text)}".rstrip(": ")

    def _masked(self, text: str) -> str:
        return one_line(text.replace(self._key, "***") if self._key else text, 200).rstrip(".")
