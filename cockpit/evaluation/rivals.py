"""The policies that need no training, which a trained model has to beat."""

import random
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import replace
from itertools import chain, zip_longest
from typing import TYPE_CHECKING

from cockpit.data.answers import label_of
from cockpit.data.questions import Question
from cockpit.data.reasoning import split_reasoning
from cockpit.data.rows import Message, Row, conversation, text_of
from cockpit.envs.pool import EnvPool
from cockpit.generation.text_policies import ScriptedPolicy
from cockpit.rollouts.episode import Episode, Turn
from cockpit.rollouts.live_episode import LiveEpisode
from cockpit.rollouts.players import Problem
from cockpit.rollouts.scheduler import Policy
from cockpit.rollouts.task import ProblemSet

if TYPE_CHECKING:
    from cockpit.generation.policy import ModelPolicy

REPEATED, RANDOM = "repeating one reply", "random actions"
_SHOTS, _MOST_SHOTS, _SHOTS_WITH_IMAGES = 8, 20, 3
_MOST_CHARACTERS = 4000


def commonest_answer(trained: Sequence[Question]) -> Policy:
    """Return a policy that always gives the commonest answer of the training rows."""
    keys = [label_of(question.expected or "") for question in trained]
    commonest = trained[keys.index(Counter(keys).most_common(1)[0][0])]
    return ScriptedPolicy(lambda messages, row: _answer_of(commonest))


def by_word_counts(trained: Sequence[Question], held_out: ProblemSet, has_labels: bool) -> Policy | None:
    """Return a policy that answers from the TF-IDF of words and characters, or None where there is no text.

    For labels it is a linear classifier. Otherwise it gives the answer of the most similar training row.
    """
    # Imported here, since it takes a second and the first step should not wait for it.
    from sklearn.feature_extraction.text import HashingVectorizer, TfidfTransformer
    from sklearn.metrics import pairwise_distances_argmin
    from sklearn.pipeline import make_pipeline, make_union
    from sklearn.svm import LinearSVC

    labels = [label_of(question.expected or "") for question in trained]
    if len(set(labels)) < 2 or any("images" in question.row for question in trained):
        return None
    counters = [
        HashingVectorizer(analyzer=unit, ngram_range=sizes, n_features=2**17, alternate_sign=False, norm=None)
        for unit, sizes in (("word", (1, 2)), ("char_wb", (2, 5)))
    ]
    features = make_union(*(make_pipeline(one, TfidfTransformer(sublinear_tf=True)) for one in counters))
    known = features.fit_transform([_text_of(question.row) for question in trained])
    texts = [_text_of(problem.row) for problem in held_out.problems]
    asked = features.transform(texts)
    if has_labels:
        found = map(labels.index, LinearSVC(random_state=0).fit(known, labels).predict(asked))
    else:
        found = pairwise_distances_argmin(asked, known, metric="cosine")
    answers = {text: trained[index] for text, index in zip(texts, found, strict=True)}
    return ScriptedPolicy(lambda messages, row: _answer_of(answers[_text_of(row)]))


def _text_of(row: Row) -> str:
    """Return what a row says apart from its system prompt, up to a length that is quick to count."""
    said = (text_of(message) for message in conversation(row["prompt"], None) if message["role"] != "system")
    return "\n".join(said)[-_MOST_CHARACTERS:]


def _answer_of(question: Question) -> Turn:
    assert question.answer
    turn = Turn.written("", question.expected or "")
    turn.tool_calls = deepcopy(question.answer.get("tool_calls", []))
    return turn


def trivial_on_prompts(after: list[Episode]) -> dict[str, Policy]:
    """Return a policy that repeats the commonest reply of the trained model's episodes."""
    turns = [episode.turns[-1] for episode in after]
    [(text, _)] = Counter(turn.completion for turn in turns).most_common(1)
    commonest = next(turn for turn in turns if turn.completion == text)
    return {REPEATED: ScriptedPolicy(lambda messages, row: deepcopy(commonest))}


def trivial_in_environment(env_pool: EnvPool, seed: int, after: list[Episode]) -> dict[str, Policy]:
    """Return policies that repeat the trained model's commonest action, and that act at random."""

    def scripted(reply: Callable[[LiveEpisode], str]) -> Policy:
        return ScriptedPolicy(lambda messages, row: Turn.written(row["live"].view, reply(row["live"])))

    def commonest_in(task: str | None) -> str | None:
        outcomes = (turn.outcome for episode in after if episode.task == task for turn in episode.turns)
        accepted = (o.action for o in outcomes if o and o.refusal is None and o.action is not None)
        counts = Counter(map(env_pool.actions.write, accepted))
        return counts.most_common(1)[0][0] if counts else env_pool.findings.valid_reply

    policies = {}
    commonest = {task: commonest_in(task) for task in dict.fromkeys(episode.task for episode in after)}
    if fallback := next(filter(None, commonest.values()), None):
        policies[REPEATED] = scripted(lambda live: commonest[live.start.task] or fallback)
    chance = random.Random(seed)
    if env_pool.random_reply(chance, env_pool.findings.first):
        policies[RANDOM] = scripted(lambda live: env_pool.random_reply(chance, live.seen) or "")
    return policies


def few_shot(
    policy: "ModelPolicy", held_out: ProblemSet, trained: Sequence[Question], has_labels: bool, length: int
) -> ProblemSet | None:
    """Return the held-out problems with training examples before each, or None if not even one fits.

    Every class is among the examples, as far as the longest prompt leaves room for a reply of `length`.
    """
    by_class = defaultdict[str, list[Question]](list)
    for question in trained:
        by_class[label_of(question.expected or "") if has_labels else ""].append(question)
    count = min(max(len(by_class), _SHOTS), _MOST_SHOTS)
    if any("images" in question.row for question in trained):
        count = _SHOTS_WITH_IMAGES  # Prompts with images share no work.
    shots = [shot for shot in chain.from_iterable(zip_longest(*by_class.values())) if shot][:count]

    def tokens_in(problem: Problem) -> int:
        return policy.length(conversation(problem.row["prompt"], problem.system), problem.row)

    longest = max(held_out.problems, key=tokens_in)
    room = policy.max_tokens - min(length, policy.max_tokens // 4)
    while shots and tokens_in(_with_shots(policy, shots, longest)) > room:
        shots.pop()
    if not shots:
        return None
    return replace(held_out, problems=[_with_shots(policy, shots, problem) for problem in held_out.problems])


def _with_shots(policy: "ModelPolicy", shots: list[Question], problem: Problem) -> Problem:
    """Put the examples before the prompt as earlier turns. If they do not reason, neither may the model."""
    asked, history = conversation(problem.row["prompt"], problem.system), list[Message]()
    for shot in shots:
        assert shot.answer
        history += [one for one in conversation(shot.row["prompt"], None) if one["role"] != "system"]
        history += [shot.answer, *map(_result_of, shot.answer.get("tool_calls", []))]
    start = next(index for index, message in enumerate(asked) if message["role"] != "system")
    messages = [*asked[:start], *history, *asked[start:]]
    if not any(map(_has_reasoning, history)):
        messages = policy.without_reasoning(messages)
    images = [
        image for row in (*(shot.row for shot in shots), problem.row) for image in row.get("images", [])
    ]
    return replace(problem, row=problem.row | {"prompt": messages, "images": images})


def _result_of(call: dict[str, str]) -> Message:
    return {"role": "tool", "content": "done"} | ({"tool_call_id": call["id"]} if "id" in call else {})


def _has_reasoning(message: Message) -> bool:
    return bool(message.get("reasoning_content") or split_reasoning(text_of(message))[0])
