"""The [env] table of a job. A profile in envs/ holds the same keys, and the job's win."""

import shlex
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, field_validator, model_validator

from cockpit.config.table import AnyCase, KeyProblem, Table, Trait


class Stage(Table):
    tasks: list[str] = Field(min_length=1, description="The tasks of this stage.")
    steps: int | None = Field(default=None, gt=0, description="Move on after this many steps.")
    reward: float | None = Field(default=None, description="Move on when the last 5 steps average this.")


class Env(Table):
    use: Annotated[str | None, Trait.FIXED, Trait.HEADLINE] = Field(
        default=None, description="An environment's name, or its folder."
    )
    url: Annotated[str | None, Trait.RESUMABLE, Trait.HEADLINE] = Field(
        default=None, description="Where a remote environment answers."
    )
    description: str | None = Field(default=None, description="One line, shown in the list of environments.")
    headers: dict[str, str] = Field(
        default={}, description='From environment variables: {Authorization = "Bearer $TOKEN"}.'
    )
    command: list[str] | None = Field(
        default=None, min_length=1, description="Starts the server. May use {host}, {port} and {python}."
    )
    directory: str | None = Field(default=None, description="Where the command runs.")
    system: str | None = Field(
        default=None, description="Instructions. Default: made from the action schema."
    )
    fields: list[str] | None = Field(default=None, description="The parts of an observation to show.")
    template: str | None = Field(default=None, description="A Jinja template of an observation's fields.")
    context: Annotated[Literal["auto", "fresh", "transcript"], AnyCase] = Field(
        default="auto",
        description="One turn, or the whole episode. auto is fresh with fields or a template.",
    )
    actions: Annotated[Literal["auto", "json", "text"], AnyCase] = Field(
        default="auto", description="auto is json, unless a schema makes an action one free string."
    )
    text_field: str | None = Field(default=None, description="The key under which a text action is sent.")
    strip_fences: bool | None = Field(
        default=None, description="Send only the code inside Markdown fences. Default: true for a server."
    )
    action_schema: dict[str, Any] | None = Field(
        default=None, description="JSON Schema of an action. Default: the server's."
    )
    example_action: dict[str, Any] | str | None = Field(
        default=None, description="A valid first action, for checks. Default: drawn from the schema."
    )
    tasks: Annotated[dict[str, dict[str, Any]] | list[str] | Literal["auto"] | None, Trait.CHOOSES_TASKS] = (
        Field(
            default=None,
            description="Reset arguments by task name, or a list of names. Default: auto, the server's own.",
        )
    )
    match_starts: Annotated[bool | None, Trait.CHOOSES_TASKS] = Field(
        default=None,
        description="Where the seed is ignored, reset until a group begins alike. Default: true.",
    )
    curriculum: Annotated[list[Stage], Trait.FIXED] = Field(
        default=[], description="Stages. Without limits they share the run equally."
    )
    score: Annotated[Literal["auto", "sum", "mean", "last", "field", "gain"], AnyCase] = Field(
        default="auto",
        description="Of the step rewards; or score_field at the end, or its gain. "
        "auto is sum, or last where a server's sum pays for stalling.",
    )
    score_field: str | None = Field(default=None, description="The observation field for field and gain.")
    max_turns: int = Field(default=50, gt=0, description="A training episode is cut after this many turns.")
    penalty: float | None = Field(
        default=None,
        le=0,
        description="For a refused action. Default: -0.1, less the price of a step if all tried have one.",
    )
    refused_when: str | None = Field(
        default=None, description="A Jinja condition that marks a step as refused, such as reward < 0."
    )
    protocol: Annotated[Literal["auto", "websocket", "http"], AnyCase] = Field(
        default="auto", description="websocket is OpenEnv's /ws; http is /reset and /step."
    )
    session: Annotated[Literal["auto", "global", "server", "client"], AnyCase] = Field(
        default="auto", description="Over HTTP: one shared episode, or who chooses an episode's id."
    )
    session_key: str = Field(default="session_id", description="The key that holds an episode's id.")
    wrap_action: bool | None = Field(
        default=None, description="Over HTTP: whether a step's body holds the action under `action`."
    )
    concurrency: Annotated[int, Trait.RESUMABLE] = Field(
        default=32, gt=0, le=1024, description="Most episodes at once."
    )
    pace: Annotated[float, Trait.RESUMABLE] = Field(
        default=0, ge=0, description="Least seconds between two requests."
    )
    timeout: Annotated[float, Trait.RESUMABLE] = Field(
        default=60, gt=0, description="Seconds to wait for one answer."
    )
    patience: Annotated[float, Trait.RESUMABLE] = Field(
        default=120,
        ge=0,
        description="Seconds to wait for a server to start, or to come back before pausing.",
    )

    @field_validator("command", mode="before")
    @classmethod
    def _split_words(cls, command: Any) -> Any:
        return shlex.split(command) if isinstance(command, str) else command

    @field_validator("url")
    @classmethod
    def _is_plain_url(cls, url: str | None) -> str | None:
        if url is None:
            return None
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https", "ws", "wss") or not parts.hostname or parts.port == 0:
            raise ValueError("a URL looks like http://127.0.0.1:8000.")
        if parts.username or parts.password or parts.query:
            raise ValueError(
                "a URL is stored with the run, so it may hold no login or query. Use env.headers."
            )
        path = parts.path.rstrip("/").removesuffix("/ws")
        return f"{parts.scheme.replace('ws', 'http')}://{parts.netloc}{path}"

    @field_validator("headers")
    @classmethod
    def _hold_no_secret(cls, headers: dict[str, str]) -> dict[str, str]:
        for name, value in headers.items():
            if "$" not in value:
                raise ValueError(f"{name} must come from an environment variable, such as $TOKEN.")
        return headers

    @model_validator(mode="after")
    def _agrees(self) -> Self:
        if self.fields and self.template:
            raise KeyProblem("fields", "give fields or a template, not both.")
        if self.tasks is not None and not self.tasks:
            raise KeyProblem("tasks", "give at least one task, or leave the key out.")
        return self

    @property
    def keeps_transcript(self) -> bool:
        """Whether a turn shows the whole episode. It does by default, as the goal may be stated only once."""
        return self.context == "transcript" or (self.context == "auto" and not (self.fields or self.template))

    @property
    def asks_server_for_tasks(self) -> bool:
        return self.tasks == "auto" or isinstance(self.tasks, list)

    @property
    def task_arguments(self) -> dict[str, dict[str, Any]]:
        return self.tasks if isinstance(self.tasks, dict) else {"default": {}}
