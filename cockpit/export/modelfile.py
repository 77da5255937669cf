"""An Ollama Modelfile. Ollama's templates are Go's, so one is built from what the model's own renders."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import Self

from cockpit.errors import CockpitError
from cockpit.models.chat_format import ChatFormat

_MARK = "COCKPITMARK"


@dataclass(frozen=True)
class Turns:
    """The text that a chat template puts around what is said."""

    before_system: str
    after_system: str
    without_system: str
    after_question: str
    after_answer: str
    generation_prompt: str

    @classmethod
    def of(cls, chat: ChatFormat) -> Self:
        opening = _render(chat, _MARK, [_MARK]).split(_MARK)
        dialogue = _render(chat, None, [_MARK] * 3).split(_MARK)
        if len(dialogue) != 4:
            raise CockpitError(
                "The model's chat template drops or repeats turns, so it has no form for Ollama.",
                "Export it as merged.",
            )
        # Some templates leave the system prompt out.
        before, after = opening[:2] if len(opening) == 3 else (dialogue[0], "")
        return cls(before, after, *dialogue)

    def render(self, system: str | None, said: Sequence[str]) -> str:
        """Render `said` as Ollama would. It holds questions and answers in turn, and ends in a question."""
        joints = cycle((self.after_question, self.after_answer))
        earlier = "".join(text + joint for text, joint in zip(said[:-1], joints, strict=False))
        return self.opening(system) + earlier + said[-1] + self.generation_prompt

    def opening(self, system: str | None) -> str:
        return self.before_system + system + self.after_system if system else self.without_system

    def reproduce(self, chat: ChatFormat) -> bool:
        said = ["one", "two", "three", "four", "five"]
        return all(
            self.render(system, said[:count]) == _render(chat, system, said[:count])
            for system in (None, "rules")
            for count in (1, 3, 5)
        )


def modelfile(files: Sequence[str], turns: Turns, system: str | None, stops: Sequence[str]) -> str:
    # Three quotes would end SYSTEM early and cannot be escaped there, so the template then holds the text.
    quotable = system is not None and '"""' not in system
    template = (
        f"{{{{ if .System }}}}{_literal(turns.before_system)}{{{{ .System }}}}{_literal(turns.after_system)}"
        f"{{{{ else }}}}{_literal(turns.opening(None if quotable else system))}{{{{ end }}}}"
        "{{ range $i, $_ := .Messages }}{{ $last := eq (len (slice $.Messages $i)) 1 }}"
        '{{ if eq .Role "assistant" }}{{ .Content }}'
        f"{{{{ if not $last }}}}{_literal(turns.after_answer)}{{{{ end }}}}"
        '{{ else if ne .Role "system" }}{{ .Content }}'
        f"{{{{ if $last }}}}{_literal(turns.generation_prompt)}"
        f"{{{{ else }}}}{_literal(turns.after_question)}{{{{ end }}}}"
        "{{ end }}{{ end }}"
    )
    lines = [
        *(f"FROM ./{file}" for file in files),
        f'TEMPLATE """{template}"""',
        *([f'SYSTEM """{system}"""'] if system and quotable else []),
        *(f'PARAMETER stop "{stop}"' for stop in stops),
        "PARAMETER repeat_penalty 1",  # Ollama's default would change even greedy answers
    ]
    return "\n".join(lines) + "\n"


def without_start_token(prompt: str, chat: ChatFormat) -> str:
    """Drop a prompt's start token, since llama.cpp and Ollama add one wherever the tokenizer would."""
    tokenizer = chat.tokenizer
    adds_it = tokenizer("")["input_ids"][:1] == [tokenizer.bos_token_id]
    return prompt.removeprefix(tokenizer.bos_token) if adds_it else prompt


def _render(chat: ChatFormat, system: str | None, said: Sequence[str]) -> str:
    messages = [{"role": "system", "content": system}] if system else []
    roles = cycle(("user", "assistant"))
    messages += [{"role": role, "content": text} for role, text in zip(roles, said, strict=False)]
    return without_start_token(chat.render(messages), chat)


def _literal(text: str) -> str:
    """Quote text as a Go string wherever the template or the Modelfile would read more into it."""
    if not re.search(r'[{"\r]', text):
        return text
    escaped = "\\x22".join(json.dumps(part, ensure_ascii=False)[1:-1] for part in text.split('"'))
    return f'{{{{ "{escaped}" }}}}'
