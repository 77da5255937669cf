"""In sft, dpo and kto: answering the held-out prompts, and the two rivals that need no training."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import chain, zip_longest

from cockpit.config.job import Job
from cockpit.data.answers import AnswerKind, Grader, label_of
from cockpit.data.questions import Question, question_of
from cockpit.data.reasoning import split_reasoning
from cockpit.data.row_set import RowSet
from cockpit.data.rows import Message, Row, conversation, text_of
from cockpit.models.examples import Encoder
from cockpit.rollouts.answer_scorer import AnswerScorer
from cockpit.rollouts.episode import Episode, Turn
from cockpit.rollouts.scorer import Scorer
from cockpit.rollouts.task import Progress, in_order
from cockpit.runs.result import CONSTANT, FEW_SHOT
from cockpit.training.trainer import BaseTrainer

_SAMPLED_ROWS = 5000
_SHOTS, _MOST_SHOTS, _SHOTS_WITH_IMAGES = 8, 20, 3
_ROOM_TO_REASON = 1024


def answering(job: Job, rows: RowSet, encoder: Encoder, scorer: Scorer | None) -> "Answering | None":
    """None where only the data's own answers are scored, as in a run whose split was made by 0.2.0."""
    kind = rows.account.get("answers") or (AnswerKind.VALUES if job.eval.score == "accuracy" else None)
    if job.eval.score in ("loss", "preference") or not (kind or scorer):
        return None
    columns = [column for column in dict.fromkeys(["answer", *rows.columns]) if column != "prompt"]
    classes, sets = (list(rows.account.get(key, ())) for key in ("classes", "sets"))
    grader = Grader(AnswerKind(kind), classes, sets) if kind else None
    answers = AnswerScorer(grader, scorer, columns, job.train.batch_size, job.seed)
    found = Answering(job, rows, encoder, answers)
    return found if len(found.held_out) > 1 else None


class Answering:
    def __init__(self, job: Job, rows: RowSet, encoder: Encoder, scorer: AnswerScorer) -> None:
        self._job, self._rows, self.scorer = job, rows, scorer
        self.held_out, self.selection = (
            [question for question in map(question_of, some) if question and scorer.can_score(question)]
            for some in (rows.held_out(), rows.selection())
        )
        self.length = job.eval.max_new_tokens or self._usual_length(encoder)

    def answer(self, trainer: BaseTrainer, questions: list[Question], progress: Progress) -> list[Episode]:
        asked = [self._asked(question) for question in questions]
        turns = self._turns(trainer, asked, [question.row for question in questions], progress)
        return self.scorer.episodes(questions, turns, trainer.state)

    def rivals(self, trainer: BaseTrainer, progress: Progress) -> dict[str, list[Episode]]:
        """While the model is still the one that the run starts from."""
        trained = [q for q in map(question_of, self._rows.sample(_SAMPLED_ROWS)) if q and q.expected]
        if not trained:
            return {}
        rivals = {CONSTANT: [self._commonest(trained)] * len(self.held_out)}
        if shots := self._shots(trainer, trained):
            asked, rows = zip(*(self._with_shots(trainer, shots, q) for q in self.held_out), strict=True)
            rivals[FEW_SHOT] = self._turns(trainer, asked, rows, progress)
        return {
            name: self.scorer.episodes(self.held_out, turns, trainer.state) for name, turns in rivals.items()
        }

    def _turns(
        self, trainer: BaseTrainer, asked: Sequence[list[Message]], rows: Sequence[Row], progress: Progress
    ) -> list[Turn]:
        policy = trainer.policy
        with policy.generator.serving(trainer.state.global_step):
            return in_order(policy, policy.submit(asked, None, rows, max_new_tokens=self.length), progress)

    def _asked(self, question: Question) -> list[Message]:
        return conversation(question.row["prompt"], self._job.system)

    def _usual_length(self, encoder: Encoder) -> int:
        """Half as much again as the longest answer. Only sft teaches a model to skip its reasoning."""
        examples = map(encoder.encode, self._rows.held_out())
        runs = (run for example in examples for tokens in example.sequences for run in tokens.runs())
        longest = max((len(ids) for is_trained, ids in runs if is_trained), default=0)
        may_reason = self._job.algorithm != "sft" and encoder.chat.template.knows_reasoning
        return max(longest * 3 // 2 + 8, 12 if self.scorer.kind else 64) + _ROOM_TO_REASON * may_reason

    def _commonest(self, trained: list[Question]) -> Turn:
        keys = [label_of(question.expected or "") for question in trained]
        commonest = trained[keys.index(Counter(keys).most_common(1)[0][0])]
        assert commonest.answer
        turn = Turn.written("", commonest.expected or "")
        turn.tool_calls = commonest.answer.get("tool_calls", [])
        return turn

    def _shots(self, trainer: BaseTrainer, trained: list[Question]) -> list[Question]:
        """With every class among them, as far as the longest held-out prompt leaves room."""
        by_class = defaultdict[str, list[Question]](list)
        for question in trained:
            by_class[label_of(question.expected or "") * (self.scorer.kind is AnswerKind.LABELS)].append(
                question
            )
        count = min(max(len(by_class), _SHOTS), _MOST_SHOTS)
        if any("images" in question.row for question in trained):
            count = _SHOTS_WITH_IMAGES  # their prompts share no work
        shots = [q for q in chain.from_iterable(zip_longest(*by_class.values())) if q][:count]
        policy = trainer.policy
        longest = max(self.held_out, key=lambda question: policy.length(self._asked(question), question.row))
        room = policy.max_tokens - min(self.length, policy.max_tokens // 4)
        while shots and policy.length(*self._with_shots(trainer, shots, longest)) > room:
            shots.pop()
        return shots

    def _with_shots(
        self, trainer: BaseTrainer, shots: list[Question], question: Question
    ) -> tuple[list[Message], Row]:
        """As earlier turns. If they answer without reasoning, so must the model."""
        asked, history = self._asked(question), list[Message]()
        for shot in shots:
            assert shot.answer
            history += [message for message in self._asked(shot) if message["role"] != "system"]
            history += [shot.answer, *map(_result_of, shot.answer.get("tool_calls", []))]
        start = next(index for index, message in enumerate(asked) if message["role"] != "system")
        messages = [*asked[:start], *history, *asked[start:]]
        images = [image for one in (*shots, question) for image in one.row.get("images", [])]
        reasons = any(_has_reasoning(message) for message in history)
        return messages if reasons else trainer.policy.without_reasoning(messages), question.row | {
            "images": images
        }


def _result_of(call: dict[str, str]) -> Message:
    return {"role": "tool", "content": "done"} | ({"tool_call_id": call["id"]} if "id" in call else {})


def _has_reasoning(message: Message) -> bool:
    return bool(message.get("reasoning_content") or split_reasoning(text_of(message))[0])
