"""The list of commands, by purpose."""

from typing import Any

from typer.core import TyperGroup

PURPOSES = {
    "Prepare": ("demo", "check", "data", "env", "collect"),
    "Train": ("train", "sweep", "queue", "join"),
    "Steer a run": ("set", "pause", "resume", "save", "stop", "fork"),
    "Look at runs": ("runs", "show", "logs", "metrics", "rollouts", "prompts", "watch"),
    "Judge the result": ("result", "eval", "compare", "rescore", "report"),
    "Use a model": ("chat", "serve", "predict", "export"),
    "Housekeeping": ("rename", "delete", "doctor", "selftest"),
}


class ByPurpose(TyperGroup):
    def format_commands(self, context: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for purpose, names in PURPOSES.items():
            with formatter.section(purpose):
                helps = (
                    self.commands[name].get_short_help_str(formatter.width - width - 4) for name in names
                )
                formatter.write_dl(
                    [(name.ljust(width), text) for name, text in zip(names, helps, strict=True)]
                )
