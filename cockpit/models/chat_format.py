"""How messages become tokens and where a reply ends. Saved with the weights, so chat matches training."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from jinja2 import TemplateError
from transformers import AutoConfig, AutoProcessor, AutoTokenizer, GenerationConfig

from cockpit.data.rows import Message, text_of
from cockpit.errors import CockpitError
from cockpit.files import read_json, write_json
from cockpit.models import templates

SETTINGS_FILE = "chat.json"
Tools = list[dict[str, Any]] | None

_SAVED = ("system", "tools", "stop_ids", "template_options")
_CALL = {"id": "callid123", "type": "function", "function": {"name": "MARKCALL", "arguments": {}}}
_TOOL = {"name": "MARKTOOL", "description": "", "parameters": {"type": "object", "properties": {}}}
_EXCHANGE_WITH_TOOLS: list[Message] = [
    {"role": "user", "content": "?"},
    {"role": "assistant", "content": "", "tool_calls": [_CALL]},
    {"role": "tool", "content": "MARKRESULT", "tool_call_id": "callid123"},
]


class Refused(CockpitError):
    """The template cannot render a conversation."""


@dataclass
class ChatFormat:
    tokenizer: Any
    config: Any
    processor: Any = None
    """Only a model that takes images has one."""
    trusts_code: bool = False
    stop_ids: list[int] = field(default_factory=list)
    system: str | None = None
    tools: Tools = None
    """Those that every row of the training data offered."""
    template_options: dict[str, Any] = field(default_factory=dict)
    _knows_tools: bool = field(default=False, init=False)

    @classmethod
    def load(
        cls, base: Path, adapter: Path | None = None, trusts_code: bool = False, **image_settings: Any
    ) -> Self:
        own = adapter if adapter and (adapter / "tokenizer_config.json").is_file() else base
        config = AutoConfig.from_pretrained(base, trust_remote_code=trusts_code)
        tokenizer = AutoTokenizer.from_pretrained(own, trust_remote_code=trusts_code)
        processor = None
        if getattr(config, "vision_config", None) is not None:
            processor = AutoProcessor.from_pretrained(own, trust_remote_code=trusts_code, **image_settings)
            tokenizer = processor.tokenizer
            tokenizer.chat_template = processor.chat_template or tokenizer.chat_template
        if tokenizer.eos_token is None:
            raise CockpitError(f"The tokenizer in {own} has no end token.", "Use a causal language model.")
        tokenizer.chat_template = tokenizer.chat_template or templates.PLAIN
        if isinstance(tokenizer.chat_template, dict):
            tokenizer.chat_template = tokenizer.get_chat_template()
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        saved = read_json(own / SETTINGS_FILE) or {}
        chat = cls(tokenizer, config, processor, trusts_code, **{k: saved[k] for k in _SAVED if k in saved})
        chat.stop_ids = chat.stop_ids or chat._find_stop_ids(base)
        return chat

    def save(self, folder: Path) -> None:
        if self.processor:
            self.processor.chat_template = self.tokenizer.chat_template
        (self.processor or self.tokenizer).save_pretrained(folder)
        self.generation_config().save_pretrained(folder)
        write_json(folder / SETTINGS_FILE, {key: getattr(self, key) for key in _SAVED})

    @property
    def context(self) -> int | None:
        """The most tokens that the model can take, where its config says."""
        return getattr(self.config.get_text_config(), "max_position_embeddings", None)

    def room(self, max_length: int) -> int:
        return min(max_length, self.context or max_length)

    def generation_config(self) -> Any:
        """Without the model's own sampling defaults, which the log-probabilities would not know of."""
        return GenerationConfig(
            bos_token_id=self.tokenizer.bos_token_id,
            eos_token_id=self.stop_ids,
            pad_token_id=self.tokenizer.pad_token_id,
        )

    def teach_tools(self) -> None:
        """Make the template show tools, calls and results, if it drops any of them."""
        if self._knows_tools:
            return
        if not self._shows(
            _EXCHANGE_WITH_TOOLS,
            [{"type": "function", "function": _TOOL}],
            "MARKCALL",
            "MARKTOOL",
            "MARKRESULT",
        ):
            self.tokenizer.chat_template = templates.TOOLS_AS_TEXT + self.tokenizer.chat_template
        self._knows_tools = True

    def render(self, messages: Sequence[Message], *, cue: bool = True, tools: Tools = None) -> str:
        if tools or any(message.get("tool_calls") or message["role"] == "tool" for message in messages):
            self.teach_tools()
        try:
            return self._apply(messages, cue, tools, as_parts=self._needs_parts)
        except (TemplateError, TypeError) as error:
            if messages[0]["role"] != "system" or len(messages) < 2:
                raise Refused(f"The model's chat template refuses a conversation: {error}.") from error
        # Some templates have no system role.
        system, content = f"{text_of(messages[0])}\n\n", messages[1]["content"]
        joined = (
            system + content if isinstance(content, str) else [{"type": "text", "text": system}, *content]
        )
        return self.render([messages[1] | {"content": joined}, *messages[2:]], cue=cue, tools=tools)

    def encode(self, text: str) -> list[int]:
        # The template has already written any start token.
        return self.tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"]

    def decode(self, completion_ids: Sequence[int]) -> str:
        said = [token for token in completion_ids if token not in self.stop_ids]
        text = self.tokenizer.decode(said, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        return text.removeprefix(" ") if self._cue_ends_in_a_colon else text

    @cached_property
    def _cue_ends_in_a_colon(self) -> bool:
        """Then the space after it belongs to the template, not to the reply."""
        return self.render([{"role": "user", "content": "?"}]).endswith(":")

    @cached_property
    def _needs_parts(self) -> bool:
        return not self._shows([{"role": "user", "content": "MARKTEXT"}], None, "MARKTEXT")

    @cached_property
    def _controls(self) -> re.Pattern[str]:
        added = self.tokenizer.added_tokens_decoder.values()
        return re.compile("|".join(re.escape(token.content) for token in added if token.special) or "(?!)")

    def _shows(self, messages: list[Message], tools: Tools, *marks: str) -> bool:
        try:
            text = self._apply(messages, False, tools, as_parts=False)
        except (TemplateError, TypeError):
            return False
        return all(mark in text for mark in marks)

    def _apply(self, messages: Sequence[Message], cue: bool, tools: Tools, as_parts: bool) -> str:
        def defused(text: str) -> str:
            # Text that spells a control token must not end a turn or start one.
            return self._controls.sub(lambda control: f"{control[0][0]}\u200b{control[0][1:]}", text)

        def content(given: Any) -> Any:
            if isinstance(given, str) and not as_parts:
                return defused(given)
            parts = [{"type": "text", "text": given}] if isinstance(given, str) else given
            return [part | {"text": defused(part["text"])} if "text" in part else part for part in parts]

        return self.tokenizer.apply_chat_template(
            [message | {"content": content(message["content"])} for message in messages],
            tools=tools,
            tokenize=False,
            add_generation_prompt=cue,
            **self.template_options,
        )

    def _find_stop_ids(self, base: Path) -> list[int]:
        """Every end token that the model's files name, and the one with which its template ends a reply."""
        generation = read_json(base / "generation_config.json") or {}
        ids = [self.tokenizer.eos_token_id]
        for named in (
            generation.get("eos_token_id"),
            getattr(self.config.get_text_config(), "eos_token_id", None),
        ):
            ids += named if isinstance(named, list) else [named]
        exchange = [{"role": "user", "content": "?"}, {"role": "assistant", "content": "ENDOFREPLY"}]
        ending = self.encode(self.render(exchange, cue=False).rpartition("ENDOFREPLY")[2].strip())
        ids += [token for token in ending[:1] if token in self.tokenizer.added_tokens_decoder]
        # A config may name tokens that belong to another tokenizer.
        return [token for token in dict.fromkeys(ids) if token is not None and token < len(self.tokenizer)]
