"""The report's Markdown. Nothing from a model, a server or a job can become markup in it."""

import re

from cockpit.evaluation.report.evidence import Evidence
from cockpit.runs.episodes import IN_THE_DATA, rank_of
from cockpit.runs.examples import example_lists
from cockpit.runs.records import Record
from cockpit.runs.result import result_lines
from cockpit.runs.result_tables import counts_line, result_tables
from cockpit.runs.stored_episode import StoredEpisode, score_of
from cockpit.text import number, one_line, plain

_MOST_EXAMPLES = 50


def summary_page(evidence: Evidence, charts: list[str]) -> str:
    summary = evidence.summary
    job, state = summary.job, summary.state
    # A script's run records only a few settings.
    env, batch, generations = (
        job.get("env", {}),
        job["train"].get("batch_size"),
        job.get("rl", {}).get("generations"),
    )
    settings = {
        "status": f"{state.status} at step {summary.steps}",
        "model": job["model"],
        "method": ", ".join(job[key] for key in ("algorithm", "tuning") if key in job),
        "environment": env.get("url") or env.get("use", "").rpartition("/")[2],
        "score": " ".join(filter(None, [env.get("score"), env.get("score_field")])),
        "batch": ", ".join(
            filter(None, [batch and str(batch), generations and f"in groups of {generations}"])
        ),
        "learning rate": number(job["train"]["learning_rate"]),
        "seed": str(job["seed"]),
    }
    result = summary.final_result
    verdict = result_lines(summary.result) if summary.result else ["There is no held-out result."]
    blocks = [
        f"# {_inline(summary.run.name)}",
        f"**{_inline(verdict[0])}**",
        *map(_inline, [*verdict[1:], *state.notes.values(), state.error or ""]),
        *(_inline(f"An earlier result. {line}") for line in summary.earlier_lines),
        _table(evidence.task_table()),
        *([_inline(counts_line(result) or ""), *map(_table, result_tables(result))] if result else []),
        *(f"![{name.removesuffix('.png')}]({name})" for name in charts),
        _table([["setting", "value"], *([name, value] for name, value in settings.items() if value)]),
        "See also [sample episodes](episodes.md) and [the log](log.txt).",
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def episodes_page(evidence: Evidence, last_step: list[StoredEpisode]) -> str:
    blocks = ["# Sample episodes", "The best and the worst of each task. Read the best for reward hacking."]
    sections = {f"Held out, {moment} training": evidence.held_out[moment] for moment in ("after", "before")}
    for heading, episodes in (sections | {"The last training step": last_step}).items():
        scored = sorted((e for e in episodes if e["reward"] is not None), key=lambda e: -rank_of(e))
        blocks += [f"## {heading}"] if scored else []
        for task in dict.fromkeys(episode.get("task") for episode in scored):
            ranked = [episode for episode in scored if episode.get("task") == task]
            for label, episode in list({"Best": ranked[0], "Worst": ranked[-1]}.items())[: len(ranked)]:
                where = f" of {_inline(task)}" if task else ""
                score = f"{episode.get('score', '')} {number(score_of(episode))}".strip()
                blocks += [f"### {label}{where}: {score}", _fenced(_transcript(episode))]
    for name, examples in example_lists(evidence.summary.run).items():
        rows = [_example_row(example.as_json()) for example in examples[:_MOST_EXAMPLES]]
        heading = f"## {name.capitalize()}: {len(rows)} of {len(examples)}"
        blocks += [heading, _table([["prompt", "expected", "before", "after"], *rows])] if rows else []
    return "\n\n".join(blocks) + "\n"


def _example_row(example: Record) -> list[str]:
    return [
        example["subject"],
        example["expected"] or "",
        example["before"]["answer"],
        example["after"]["answer"],
    ]


def _transcript(episode: StoredEpisode) -> str:
    lines = []
    for count, turn in enumerate(episode["turns"], 1):
        lines += [f"--- turn {count} ---", turn["prompt"].rstrip()]
        lines += [f">>> {turn['completion']}"] * episode.get("is_answered", True)
        if "reward" in turn:
            refusal = "" if turn["refusal"] is None else f", refused. {turn['refusal']}"
            lines.append(f"reward {number(turn['reward'])}{refusal}")
    if "score" in episode:
        lines += [f"--- {IN_THE_DATA} ---", episode["extra"][IN_THE_DATA]]
    return "\n".join(lines)


def _fenced(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", plain(text)))])
    return f"{fence}text\n{plain(text)}\n{fence}"


def _inline(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|#!&$~])", r"\\\1", one_line(text))


def _table(rows: list[list[str]]) -> str:
    lines = [f"| {' | '.join(map(_inline, row))} |" for row in rows]
    return "\n".join([lines[0], "|---" * len(rows[0]) + "|", *lines[1:]]) if rows else ""
