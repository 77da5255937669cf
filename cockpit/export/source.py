"""The weights being exported, and the answers that chat gives with them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Self

from cockpit.errors import CockpitError
from cockpit.files import read_json
from cockpit.generation.chat_model import ChatModel
from cockpit.generation.generator import Use
from cockpit.imports import free_memory
from cockpit.models.chat_format import ChatFormat
from cockpit.models.download import fetch
from cockpit.models.template import BREAK
from cockpit.runs.checkpoints import step_of
from cockpit.runs.folder import Run
from cockpit.runs.stored_episode import StoredEpisode
from cockpit.runs.weights import Weights

Status = Callable[[str], None]

LENGTH = 48
COUNT = 8
QUESTIONS = (
    "What is the capital of France?",
    "What is 17 plus 25?",
    "Write one sentence about the sea.",
    "Name three fruits.",
)


@dataclass(frozen=True)
class SampleAnswer:
    prompt: str
    length: int
    """The most tokens that an answer may have."""
    answer: list[int]


@dataclass(frozen=True)
class ExportSource:
    run: Run
    step: int
    weights: Weights
    base: Path
    """The folder of the whole model: the adapter's base, or the tuned model itself."""
    chat: ChatFormat
    base_has_changed: bool

    @classmethod
    def load(cls, weights: Weights, base_has_changed: bool, status: Status) -> Self:
        base = fetch(weights, lambda share: status(f"downloading {share // 0.1 / 10:.0%}"))
        step = step_of(weights.adapter or base)
        assert weights.run and step is not None
        chat = ChatFormat.load(base, weights.adapter, weights.trusts_code)
        return cls(weights.run, step, weights, base, chat, base_has_changed)

    @cached_property
    def prompts(self) -> list[str]:
        return sample_prompts(self.run, partial(_as_prompt, self.chat))

    @cached_property
    def examples(self) -> list[SampleAnswer]:
        """The run's answers to the prompts. Reading this loads the model."""
        examples = _answers(ChatModel(self.weights, self.base), self.prompts)
        if not examples:
            raise CockpitError("No prompt leaves room for an answer, so an export cannot be compared.")
        free_memory()
        return examples

    @property
    def sees_images(self) -> bool:
        return self.chat.processor is not None

    @property
    def stop_tokens(self) -> list[str]:
        return [self.chat.tokenizer.decode([token]) for token in self.chat.stop_ids]


def _as_prompt(chat: ChatFormat, question: str) -> str:
    system = [{"role": "system", "content": chat.system}] if chat.system else []
    return chat.render([*system, {"role": "user", "content": question}], tools=chat.tools)


def _answers(model: ChatModel, prompts: list[str]) -> list[SampleAnswer]:
    """Have chat's own model continue prompts that are already rendered."""
    examples = []
    for prompt in prompts:
        ids = model.chat.encode(prompt)
        length = model.chat.max_tokens(len(ids) + LENGTH) - len(ids)
        if length > 0:
            with model.policy("tuned", length, 0, Use.REFERENCE) as policy:
                [turn] = policy.continue_greedily([ids], 0, length)
            examples.append(SampleAnswer(prompt, length, turn.completion_ids))
    return examples


def sample_prompts(run: Run, render: Callable[[str], str]) -> list[str]:
    """Return rendered prompts, spread over the run's own where it has kept any."""
    # A held-out row of plain text has no prompt, but its samples begin with its first words.
    played = _prompts(read_json(run.evaluation_file("after")) or [])
    if not played and (last := run.rollouts.last()):
        played = _prompts([*run.rollouts.sample(4 * COUNT), *run.rollouts.at(last["step"])])
    # Other programs are given the text alone, and would take a spelled-out turn marker for the token.
    played = [prompt for prompt in played if BREAK not in prompt]
    prompts = list(dict.fromkeys(played or map(render, QUESTIONS)))
    return prompts[:: max(len(prompts) // COUNT, 1)][:COUNT]


def _prompts(episodes: list[StoredEpisode]) -> list[str]:
    return [turn["prompt"] for episode in episodes for turn in episode.get("turns", [])[:1] if turn["prompt"]]
