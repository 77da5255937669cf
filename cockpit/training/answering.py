"""Putting prompts to the model that is being trained: the held-out ones of a row set, and general ones."""

from cockpit.config.algorithms import Kind
from cockpit.config.job import Job
from cockpit.data.answers import AnswerKind, Grader
from cockpit.data.questions import question_of
from cockpit.data.row_set import RowSet
from cockpit.evaluation.evaluate import Examiner, evaluate
from cockpit.evaluation.general_prompts import GENERAL_PROMPTS, LONGEST_REPLY
from cockpit.evaluation.rivals import by_word_counts, commonest_answer, few_shot
from cockpit.models.examples import Encoder
from cockpit.models.masking import Tokens
from cockpit.rewards.scorer import Scorer
from cockpit.rollouts.episode import Episode
from cockpit.rollouts.players import Problem, SingleTurn
from cockpit.rollouts.scheduler import OnProgress
from cockpit.rollouts.task import ProblemSet
from cockpit.runs.records import jsonable
from cockpit.runs.result import BAG_OF_WORDS, CONSTANT, FEW_SHOT, NEAREST
from cockpit.runs.stored_episode import StoredEpisode
from cockpit.training.trainer import BaseTrainer

_SAMPLED_ROWS = 5000
_ROOM_TO_REASON = 1024


def answering(job: Job, rows: RowSet, encoder: Encoder, scorer: Scorer | None) -> "Answering | None":
    """Return None if the model writes no answers to score, as with a held-out loss or a split from 0.2.0."""
    kind = rows.account.get("answers") or (AnswerKind.VALUES if job.eval.score == "accuracy" else None)
    if job.eval.score in ("loss", "preference") or not (kind or scorer):
        return None
    columns = [column for column in dict.fromkeys(["answer", *rows.columns]) if column != "prompt"]
    sets, codes = rows.account.get("sets", []), rows.account.get("codes", [])
    grader = Grader(AnswerKind(kind), list(rows.account.get("classes", ())), sets, codes) if kind else None
    examiner = Examiner(SingleTurn(), grader, scorer, columns, job.train.batch_size, job.seed)
    found = Answering(job, rows, encoder, examiner)
    return found if len(found.held_out.problems) > 1 else None


class Answering:
    """Outside RL: the held-out rows as questions, where their answers can be scored."""

    def __init__(self, job: Job, rows: RowSet, encoder: Encoder, examiner: Examiner) -> None:
        self._rows = rows
        self.score = examiner.score_name
        self.kind = examiner.grader.kind if examiner.grader else None
        system = job.system_prompt
        self.held_out, self.selection = (
            examiner.problems([q for q in map(question_of, some) if q and examiner.can_score(q)], system)
            for some in (rows.held_out(), rows.selection())
        )
        self.length = job.eval.max_new_tokens or self._usual_length(job, encoder)

    def rivals(self, trainer: BaseTrainer, progress: OnProgress) -> dict[str, list[Episode]]:
        """Score the rivals. The model must still be the one that the run starts from."""
        trained = [q for q in map(question_of, self._rows.sample(_SAMPLED_ROWS)) if q and q.expected]
        if not trained:
            return {}
        rivals = {CONSTANT: evaluate(commonest_answer(trained), self.held_out, trainer_state=trainer.state)}
        has_labels = self.kind is AnswerKind.LABELS
        if counting := by_word_counts(trained, self.held_out, has_labels):
            name = BAG_OF_WORDS if has_labels else NEAREST
            rivals[name] = evaluate(counting, self.held_out, trainer_state=trainer.state)
        if with_shots := few_shot(trainer.policy, self.held_out, trained, has_labels, self.length):
            rivals[FEW_SHOT] = evaluate_in_run(trainer, with_shots, self.length, progress)
        return rivals

    def _usual_length(self, job: Job, encoder: Encoder) -> int:
        """Return 1.5 times the longest answer's length. Outside SFT, add room for a model that reasons."""
        examples = map(encoder.encode, self._rows.held_out())
        runs = (run for example in examples for tokens in example.sequences for run in tokens.runs())
        longest = max((len(ids) for is_trained, ids in runs if is_trained), default=0)
        may_reason = job.kind is not Kind.DEMONSTRATIONS and encoder.chat.template.knows_reasoning
        return max(longest * 3 // 2 + 8, 12 if self.kind else 64) + (_ROOM_TO_REASON if may_reason else 0)


def evaluate_in_run(
    trainer: BaseTrainer, problems: ProblemSet, length: int, progress: OnProgress = lambda share: None
) -> list[Episode]:
    """Evaluate the trainer's model as it is now, with replies of at most `length` tokens."""
    with trainer.policy.generator.serving(trainer.state.global_step):
        return evaluate(trainer.policy.limited_to(length), problems, progress, trainer_state=trainer.state)


def general_replies(trainer: BaseTrainer, start: list[StoredEpisode] | None = None) -> list[StoredEpisode]:
    """Ask the general prompts, without the job's system prompt.

    Each record's `logprob` is that of the reply which the `start` gave, so it shows the model's drift.
    """
    policy = trainer.policy
    asked = {p: policy.without_reasoning([{"role": "user", "content": p.text}]) for p in GENERAL_PROMPTS}
    asked = {prompt: turns for prompt, turns in asked.items() if policy.length(turns) < policy.max_tokens}
    problems = ProblemSet(SingleTurn(), [Problem({"prompt": turns}, None) for turns in asked.values()])
    earlier = {record["subject"]: record["ids"] for record in start or ()}
    records, sequences = list[StoredEpisode](), []
    for prompt, played in zip(asked, evaluate_in_run(trainer, problems, LONGEST_REPLY), strict=True):
        [turn] = played.turns
        reward = float(prompt.is_met_by(turn.answer))
        episode = Episode(len(records), prompt.text, [turn], reward, task=prompt.skill)
        records.append(
            episode.as_record(with_messages=False) | {"given": turn.given, "ids": turn.completion_ids}
        )
        before_reply = Tokens(turn.prompt_ids, [False] * len(turn.prompt_ids))
        sequences.append(before_reply.with_answer(earlier.get(prompt.text, turn.completion_ids)))
    logprobs = trainer.logprobs_of(sequences) if sequences else []
    return jsonable(
        [record | {"logprob": logprob} for record, logprob in zip(records, logprobs, strict=True)]
    )
