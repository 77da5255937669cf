"""Conversations that were saved as one text: through a chat template, or as Human and Assistant lines."""

import re

_START = r"(?:\s|<s>|<bos>|<\|begin_of_text\|>|<\|startoftext\|>|<｜begin▁of▁sentence｜>)*"
_END = re.compile(
    r"(?:\s*(?:<\|(?:im_end|eot_id|eom_id|end|endoftext|end_of_text)\|>|<end_of_turn>|<turn\|>|</s>|<s>|<eos>"
    r"|<｜end▁of▁sentence｜>))+\s*$"
)
_HEADERS = [
    re.compile(header)
    for header in (
        r"<\|im_start\|>(system|user|assistant|tool)(?:\n|<\|im_sep\|>|$)",
        r"<\|start_header_id\|>(system|user|assistant|ipython)<\|end_header_id\|>\n{0,2}",
        r"(?:<start_of_turn>|<\|turn>)(system|user|model)(?:\n|$)",
        r"<\|(system|user|assistant)\|>\n?",
        r"<｜(User|Assistant)｜>",
        r"\[(/?INST)\] ?",
    )
]
_SPEAKERS = [
    re.compile(rf"(?:^|{gap})(?:### ?)?(System|Human|User|Assistant): ?", re.IGNORECASE)
    for gap in (r"\n\n", r"\n+")
]
_ROLES = {"human": "user", "inst": "user", "model": "assistant", "/inst": "assistant", "ipython": "tool"}


def prompt_turns(text: str) -> list[dict[str, str]] | None:
    """Return a prompt's turns, or None for ordinary text. A spoken transcript must cue the assistant last."""
    turns = _templated(text)
    if turns is None and text.rstrip().lower().endswith("assistant:"):
        turns = spoken_turns(text)
    if turns and turns[-1] == {"role": "assistant", "content": ""}:
        turns.pop()
    return turns or None


def whole_turns(text: str) -> list[dict[str, str]] | None:
    """Return the turns of a text that holds the answer too, as each side of a pair may."""
    turns = _templated(text) or spoken_turns(text)
    return turns if turns and len(turns) > 1 and turns[-1]["role"] == "assistant" else None


def spoken_turns(text: str) -> list[dict[str, str]] | None:
    for speaker in _SPEAKERS:
        before, *pieces = speaker.split(text.lstrip())
        turns = _turns(pieces)
        if not before and len(turns) > 1 and turns[0]["role"] != "assistant":
            return turns
    return None


def without_end_tokens(text: str) -> str:
    return _END.sub("", text) if text.rstrip().endswith(">") else text


def _templated(text: str) -> list[dict[str, str]] | None:
    if not text.lstrip().startswith(("<", "[INST]")):
        return None
    for header in _HEADERS:
        before, *pieces = header.split(text)
        start = re.match(_START, before)
        assert start
        # DeepSeek's template puts the system prompt right after its start token.
        system = before[start.end() :]
        if pieces and (not system or "▁sentence" in start[0]):
            turns = _turns(["system", system, *pieces] if system else pieces)
            if "INST" in header.pattern:
                for turn in turns:
                    turn["content"] = turn["content"].strip()
            return turns
    return None


def _turns(pieces: list[str]) -> list[dict[str, str]]:
    return [
        {"role": _ROLES.get(speaker.lower(), speaker.lower()), "content": without_end_tokens(text)}
        for speaker, text in zip(pieces[::2], pieces[1::2], strict=True)
    ]
