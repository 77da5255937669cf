"""The settings that follow from a run's rows: its epochs, its task prompt and its share of replay."""

import math
import re
from collections import Counter
from collections.abc import Callable, Sequence

from cockpit.config.algorithms import Kind
from cockpit.config.job import Job
from cockpit.config.table import Values
from cockpit.data.answers import AnswerKind, fields_of, label_of
from cockpit.data.questions import Question, question_of, rl_question
from cockpit.data.row_set import RowSet
from cockpit.data.rows import conversation, text_of
from cockpit.text import words_of

_SAMPLED_ROWS = 1000
_ENOUGH_STEPS = 300
_MOST_EPOCHS, _MOST_EPOCHS_ON_FREE_TEXT = 6, 3
_REPLAY = 1 / 16
_WORDS_OF_AN_INSTRUCTION = 5
_END_OF_A_PROMPT = 1000
_MOST_FIELDS = 50


def tailored_settings(job: Job, rows: RowSet, inherited: str | None, fits: Callable[[str], bool]) -> Values:
    """Return a value for each such key that the job leaves open.

    `inherited` is the task prompt that the starting model was trained with. `fits` tells whether the rows
    have room for a system prompt.
    """
    settings: Values = {}
    may_prompt = job.task_prompt and job.system is None and not job.takes_whole_rows
    is_length_open = job.train.steps is None and job.train.epochs is None
    is_replay_open = job.kind is Kind.DEMONSTRATIONS and job.train.replay == "auto"
    if not (may_prompt or is_length_open or is_replay_open):
        return settings
    questions = list(filter(None, map(rl_question if job.is_rl else question_of, rows.sample(_SAMPLED_ROWS))))
    kind = rows.account.get("answers")
    if is_length_open:
        settings["train.epochs"] = usual_epochs(len(rows), job.train.batch_size, has_free_text=not kind)
    if may_prompt and (prompt := _task_prompt(job, rows, questions, inherited)) and fits(prompt):
        settings["system"] = prompt
    if is_replay_open:
        is_one_task = bool(kind or rows.account["common"]["system"]) or _follow_a_template(questions)
        settings["train.replay"] = _REPLAY if questions and is_one_task else 0.0
    return settings


def usual_epochs(rows: int, batch_size: int, has_free_text: bool) -> float:
    """Small data is repeated until it gives enough steps. Free text is learned by heart sooner."""
    most = _MOST_EPOCHS_ON_FREE_TEXT if has_free_text else _MOST_EPOCHS
    return float(min(math.ceil(_ENOUGH_STEPS * batch_size / rows), most))


def _task_prompt(job: Job, rows: RowSet, questions: Sequence[Question], inherited: str | None) -> str | None:
    has_images = any(question.row.get("images") for question in questions)  # Such rows share no prefix.
    if not questions or has_images or _have_instructions(questions):
        return None
    if job.kind is not Kind.DEMONSTRATIONS:
        return inherited
    answers = [question.expected for question in questions if question.expected]
    if rows.account.get("answers") == AnswerKind.JSON:
        names = _field_names(answers)
        prompt = f"Reply with only a JSON object, with those of these fields that apply: {', '.join(names)}"
    else:
        names = sorted(rows.account.get("classes", ()))
        # Where an answer is a set of labels, the classes are their combinations.
        names = [] if rows.account.get("sets") else names
        gap = "\n" if any("," in name for name in names) else ", "
        prompt = f"Reply with exactly one of these labels:\n{gap.join(names)}"
    # A few corrections have only some of the labels, and are too few to be known as labels at all.
    if inherited and all(label_of(name) in label_of(inherited) for name in names or answers):
        return inherited
    return prompt if names and not _are_named_in(questions, names) else None


def _field_names(answers: Sequence[str]) -> list[str]:
    """Return the fields of JSON objects, or none where the keys are data or the answers are lists."""
    objects = (fields_of(answer) or {} for answer in answers if "{" in answer.partition("[")[0])
    names = list(dict.fromkeys(name for fields in objects for name in fields))
    return names if len(names) <= _MOST_FIELDS else []


def _have_instructions(questions: Sequence[Question]) -> bool:
    """Return whether any row has a system prompt or tools, or most rows share a phrase."""
    for question in questions:
        if question.row.get("tools") or conversation(question.row["prompt"], None)[0]["role"] == "system":
            return True
    phrases = Counter[tuple[str, ...]]()
    for words in (_words_asked(question) for question in questions):
        starts = range(len(words) - _WORDS_OF_AN_INSTRUCTION + 1)
        phrases.update({tuple(words[start : start + _WORDS_OF_AN_INSTRUCTION]) for start in starts})
    return max(phrases.values(), default=0) > max(len(questions) / 2, 1)


def _are_named_in(questions: Sequence[Question], names: Sequence[str]) -> bool:
    """Return whether most prompts name all the answers themselves, as multiple choice does."""
    wanted = {word for name in names for word in _words_in(name)}
    return sum(wanted <= set(_words_asked(question)) for question in questions) > len(questions) / 2


def _follow_a_template(questions: Sequence[Question]) -> bool:
    """Return whether the prompts are of one task: nearly all begin alike, or most share a phrase."""
    openings = Counter(tuple(_words_asked(question)[:1]) for question in questions)
    return max(openings.values(), default=0) >= 0.9 * len(questions) or _have_instructions(questions)


def _words_asked(question: Question) -> list[str]:
    """Return the words at both ends of the first message, which is where instructions stand."""
    text = text_of(conversation(question.row["prompt"], None)[0])
    if len(text) > 2 * _END_OF_A_PROMPT:
        text = f"{text[:_END_OF_A_PROMPT]} {text[-_END_OF_A_PROMPT:]}"
    return _words_in(text)


def _words_in(text: str) -> list[str]:
    return words_of(re.sub(r"\W+", " ", text.casefold()))
