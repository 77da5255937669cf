"""The starting model's own replies to general prompts, which SFT mixes in so that it does not forget."""

import math
from contextlib import closing
from pathlib import Path

from cockpit.data.row_set import slots_of
from cockpit.files import read_json, write_json
from cockpit.generation.policy import ModelPolicy
from cockpit.models.examples import Example
from cockpit.models.masking import Tokens
from cockpit.runs.kept_answers import KeptAnswers, Reuse

PROMPTS = Path(__file__).with_name("replay_prompts.txt").read_text().splitlines()
"""None of these is among the general prompts that check for forgetting."""
_LONGEST_REPLY = 48
_LEAST_SHARE_ENDED = 0.1

Exchanges = list[tuple[list[int], list[int]]]
"""The token ids of each prompt and of its reply."""


class Replay:
    def __init__(self, exchanges: Exchanges, rows_per_step: float, seed: int) -> None:
        self._exchanges = exchanges
        self._rows_per_step = rows_per_step
        self._slots = slots_of(range(len(exchanges)), seed)

    def for_step(self, step: int) -> list[Example]:
        """Return the rows to add to a step. With less than one a step, some steps get none."""
        first, end = (math.floor(steps * self._rows_per_step) for steps in (step - 1, step))
        drawn = (self._exchanges[self._slots(slot + 1, 1)[0]] for slot in range(first, end))
        return [Example("", [Tokens.of_exchange(asked, said)]) for asked, said in drawn]


def exchanges_of(policy: ModelPolicy, file: Path, identity: object) -> Exchanges:
    """Return the exchanges that a run keeps in `file`. The first time, the policy must be the starting model.

    There are none for a model that hardly ever ends a reply, since it has no way of chatting to keep.
    `identity` names the weights, so that other runs of them need not ask again.
    """
    if not file.exists():
        exchanges = _ask(policy, identity)
        ended = sum(said[-1] in policy.chat.stop_ids for _, said in exchanges)
        write_json(file, exchanges if ended >= _LEAST_SHARE_ENDED * len(PROMPTS) else [])
    return read_json(file)


def _ask(policy: ModelPolicy, identity: object) -> Exchanges:
    conversations = (policy.without_reasoning([{"role": "user", "content": text}]) for text in PROMPTS)
    encoded = (policy.chat.encode(policy.chat.render(messages)) for messages in conversations)
    prompts = [ids for ids in encoded if len(ids) < policy.max_tokens]
    question = [prompts, _LONGEST_REPLY, policy.chat.stop_ids]
    with closing(KeptAnswers(["replay", identity], True, Reuse())) as kept:
        if (replies := kept.get(question)) is None:
            turns = policy.continue_greedily(prompts, 0, _LONGEST_REPLY) if prompts else []
            kept.put(question, replies := [turn.completion_ids for turn in turns])
    return [(ids, said[: policy.max_tokens - len(ids)]) for ids, said in zip(prompts, replies, strict=True)]
