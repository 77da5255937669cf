"""Actions that an environment is likely to accept, for probing it and for random play."""

import json
import random
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from cockpit.data.schemas import Schema
from cockpit.envs.interface import Action, Step
from cockpit.envs.observations import changed_fields, listed_in, strings_in, words
from cockpit.envs.schemas import Undrawable, draw

FILLER = "hello"
NONSENSE = {"no_such_action": True}
CHOICE_FIELDS = ("action", "move", "command", "action_type", "action_id", "type", "name", "operation")

_MOST = 12
_OPTIONS = re.compile(r"(?:one of|available|valid|allowed|expected|should be|choose)\b(.*)", re.I | re.DOTALL)


def listed_actions(step: Step, schema: Schema | None, text_field: str | None = None) -> list[Action]:
    """Return each action that the observation lists, in the form in which it is sent."""
    properties, required = ((schema or {}).get(key) or [] for key in ("properties", "required"))
    names = required or list(properties)
    field = text_field or next((name for name in (*CHOICE_FIELDS, *names) if name in names), None)
    others: dict[str, Any] = {}
    with suppress(Undrawable):
        others = draw(schema, random.Random(0), FILLER) if required else {}
    rest = {name: value for name, value in others.items() if name in required}
    actions: list[Action] = []
    for item in listed_in(step):
        if isinstance(item, dict) and field and field not in item:  # The item only describes the action.
            item = next((item[key] for key in ("id", *CHOICE_FIELDS) if key in item), item)
        if isinstance(item, dict):
            actions.append(item)
        else:
            actions.append(rest | {field: item} if field else str(item))
    return actions


def still_listed(action: Action, then: list[Action], now: list[Action]) -> Action:
    """Return `action`, or the first one listed `now` if it was listed `then` and no longer is."""
    return now[0] if now and action in then and action not in now else action


def likely_actions(
    schema: Schema | None,
    text_field: str | None,
    start: Step,
    attempt: Callable[[Action], tuple[Step, Step] | None],
) -> list[Action]:
    """Guess valid actions. `attempt` plays one in a new episode, and returns the start and the step."""
    if listed := listed_actions(start, schema, text_field):
        return listed if len(listed) <= _MOST else listed[: _MOST // 2] + listed[-_MOST // 2 :]
    guesses: list[Action] = []
    with suppress(Undrawable):
        guesses += [draw(schema or {}, random.Random(seed), FILLER) for seed in range(2 * _MOST)]
    if text_field:
        guesses += [{text_field: text} for text in (FILLER, *_drafts(start, text_field))]
    guesses = distinct([guess for guess in guesses if isinstance(guess, dict | str)])[:_MOST]
    # A server that refuses the filler often says what it wants there.
    for unfilled in [guess for guess in guesses if FILLER in strings_in(guess)][:4]:
        if (tried := attempt(unfilled)) and (options := _offered(*tried)):
            written, filler = json.dumps(unfilled), json.dumps(FILLER)
            return guesses + [json.loads(written.replace(filler, json.dumps(o))) for o in options[:_MOST]]
    return guesses


def options_in(message: str) -> list[str]:
    """Return the options in a message such as "Input should be 'up' or 'down'" or "Available: get, list"."""
    if not (found := _OPTIONS.search(message)):
        return []
    quoted = re.findall(r"""['"]([\w./-]+)['"]""", found[1])
    bare = re.search(r"[\w.-]+(, [\w.-]*\w)+", found[1])
    return [option for option in quoted or (bare[0].split(", ") if bare else []) if option != FILLER]


def distinct(actions: list[Action]) -> list[Action]:
    return list({json.dumps(action, sort_keys=True): action for action in actions}.values())


def _offered(start: Step, step: Step) -> list[str]:
    said = [step.refusal or "", *strings_in(changed_fields(start.observation, step.observation))]
    return [option for text in said for option in options_in(text)]


def _drafts(start: Step, field: str) -> list[str]:
    """Return texts to try in `field`, such as the observation's `broken_query` for `query`."""
    fields = start.observation if isinstance(start.observation, dict) else {}
    shown = [text for name, text in fields.items() if words(name) & words(field) and isinstance(text, str)]
    drafts = [text for text in shown[:2] if text]
    return [*drafts, "SELECT 1"] if words(field) & {"sql", "query"} else drafts
