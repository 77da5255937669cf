"""The prompts on which an export is compared with its run."""

from collections.abc import Callable

from cockpit.files import read_json
from cockpit.models.template import BREAK
from cockpit.runs.folder import Run
from cockpit.runs.records import Record

COUNT = 8
QUESTIONS = (
    "What is the capital of France?",
    "What is 17 plus 25?",
    "Write one sentence about the sea.",
    "Name three fruits.",
)


def sample_prompts(run: Run, render: Callable[[str], str]) -> list[str]:
    """Rendered text, spread over the run's own prompts where it has kept any."""
    # A held-out row of plain text has no prompt, but its samples begin with its first words.
    held_out, last = _prompts(read_json(run.evaluation_file("after")) or []), run.rollouts.last()
    played = held_out or _prompts(
        [*run.rollouts.sample(4 * COUNT), *run.rollouts.at(last["step"])] if last else []
    )
    # Other programs are given the text alone, and would take a spelled-out turn marker for the token.
    played = [prompt for prompt in played if BREAK not in prompt]
    prompts = list(dict.fromkeys(played or map(render, QUESTIONS)))
    return prompts[:: max(len(prompts) // COUNT, 1)][:COUNT]


def _prompts(episodes: list[Record]) -> list[str]:
    return [turn["prompt"] for episode in episodes for turn in episode.get("turns", [])[:1] if turn["prompt"]]
