"""What the pane lists. A page is read on a worker thread, since some scan the whole run."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import groupby, takewhile

from cockpit.runs.episodes import (
    FILTERS,
    ORDERS,
    PromptHistory,
    comparable_episodes,
    episodes_at,
    every_episode,
    group_of,
    held_out,
    mentions,
    prompt_of,
    prompt_progress,
    rank_of,
)
from cockpit.runs.folder import Run
from cockpit.runs.stored_episode import StoredEpisode
from cockpit.text import counted, number, one_line
from cockpit.ui.rollouts.cards import Item, without_repeats

_MOST_GROUPS = 500


@dataclass(frozen=True)
class Page:
    step: int | None = None
    """The page shows the nearest step to this that has episodes. With None it shows the newest."""
    moment: str = ""
    """With "before" or "after", the page shows the held-out set at that moment."""
    search: str = ""
    prompt: str | None = None
    """The page follows this prompt through the whole run."""
    lists_prompts: bool = False
    only: str = "all"
    order: str = "group"

    @property
    def spans_the_run(self) -> bool:
        return bool(self.search or self.prompt is not None or self.lists_prompts)


@dataclass
class Listing:
    title: str
    step: int | None = None
    items: list[Item] = field(default_factory=list)
    groups: dict[tuple[int, int, str], list[Item]] = field(default_factory=dict)
    """The groups are whole, though a filter may list only some items of each."""
    prompts: list[PromptHistory] = field(default_factory=list)
    score: str | None = None
    """If the items are held-out rows and not episodes, this names their score."""


def read_page(run: Run, page: Page, is_wanted: Callable[[], bool]) -> Listing:
    read = comparable_episodes if page.lists_prompts else every_episode
    everything = takewhile(lambda _: is_wanted(), read(run))
    if page.lists_prompts:
        return _prompts(everything)

    def matches(episode: StoredEpisode) -> bool:
        return mentions(episode, page.search) and page.prompt in (None, prompt_of(episode))

    step = None
    if page.spans_the_run:
        groups = (list(group) for _, group in groupby(everything, group_of))
        matching = (group for group in groups if any(map(matches, FILTERS[page.only](group))))
        hits = deque(matching, _MOST_GROUPS)
        episodes = [episode for group in hits for episode in group]
        title = f"with “{one_line(page.search, 30)}”" if page.search else "one prompt, through the run"
        title += f", the last {_MOST_GROUPS} groups" if len(hits) == _MOST_GROUPS else ""
    elif page.moment:
        episodes, title = held_out(run, page.moment), f"held out, {page.moment} training"
    else:
        earlier = run.rollouts.before(None if page.step is None else page.step + 1)
        nearest = earlier or next(run.rollouts.read(), None)
        step = nearest["step"] if nearest else None
        episodes, title = ([], "no steps") if step is None else (episodes_at(run, step), f"step {step}")
    only, listed = page.only, list(filter(matches, FILTERS[page.only](episodes)))
    if page.moment and only in ("best", "worst"):  # each held-out example is a group of its own
        listed = sorted(listed, key=rank_of, reverse=only == "best")[: math.ceil(len(listed) / 4)]
        only += " quarter"
    listed.sort(key=ORDERS[page.order])
    all_items = without_repeats(sorted(episodes, key=ORDERS["group"]))
    whole = {key: list(items) for key, items in groupby(all_items, lambda item: group_of(item.episode))}
    score = episodes[0].get("score") if episodes else None
    order = page.order.replace("reward", score or "reward")
    count = counted(len(listed), "row" if score else "episode") if listed else "nothing here"
    words = [title, only if only != "all" else "", f"by {order}" if order != "group" else "", count]
    return Listing(" · ".join(filter(None, words)), step, without_repeats(listed), whole, score=score)


def _prompts(episodes: Iterator[StoredEpisode]) -> Listing:
    prompts, bar = prompt_progress(episodes)
    counts = [f"{len(list(some))} {verdict}" for verdict, some in groupby(prompts, lambda p: p.verdict)]
    meaning = "the reward has not varied" if bar is None else f"solved is {number(bar)} or more"
    return Listing(" · ".join([", ".join(counts) or "no scored prompts", meaning]), prompts=prompts)
