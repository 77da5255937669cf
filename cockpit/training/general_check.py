"""Putting the general prompts to the model that is being trained."""

from cockpit.evaluation.general_prompts import GENERAL_PROMPTS, LONGEST_REPLY
from cockpit.models.masking import Tokens
from cockpit.rollouts.episode import Episode
from cockpit.rollouts.task import results
from cockpit.runs.records import Record, jsonable
from cockpit.training.trainer import BaseTrainer


def general_replies(trainer: BaseTrainer, start: list[Record] | None = None) -> list[Record]:
    """Without the job's system prompt. `logprob` is that of the `start`'s reply, so it shows the drift."""
    policy = trainer.policy
    asked = {p: policy.without_reasoning([{"role": "user", "content": p.text}]) for p in GENERAL_PROMPTS}
    asked = {prompt: turns for prompt, turns in asked.items() if policy.length(turns) < policy.max_tokens}
    with policy.generator.serving(trainer.state.global_step):
        turns = results(policy, policy.submit(list(asked.values()), None, max_new_tokens=LONGEST_REPLY))
    earlier = {record["subject"]: record["ids"] for record in start or ()}
    records, sequences = list[Record](), []
    for prompt, turn in zip(asked, turns, strict=True):
        episode = Episode(
            len(records), prompt.text, [turn], float(prompt.is_met_by(turn.answer)), task=prompt.skill
        )
        records.append(
            episode.as_record(with_messages=False) | {"given": turn.given, "ids": turn.completion_ids}
        )
        before_reply = Tokens(turn.prompt_ids, [False] * len(turn.prompt_ids))
        sequences.append(before_reply.with_answer(earlier.get(prompt.text, turn.completion_ids)))
    logprobs = trainer.logprobs_of(sequences) if sequences else []
    return jsonable(
        [record | {"logprob": logprob} for record, logprob in zip(records, logprobs, strict=True)]
    )
