"""Checks of an environment's settings that start nothing and contact nobody."""

import shlex

from cockpit.config.env import Env
from cockpit.config.profiles import code_of
from cockpit.data.user_code import check_defined
from cockpit.errors import InputError


def check_settings(env: Env) -> list[str]:
    """Returns the file or command that the environment will run."""
    # Imported here, as these take a while and most jobs have no environment.
    from jsonschema import Draft202012Validator, SchemaError

    from cockpit.envs.prompting import check_templates
    from cockpit.envs.python import CLASS_NAME
    from cockpit.envs.remote.connection import headers_of

    check_templates(env)
    headers_of(env)
    try:
        Draft202012Validator.check_schema(env.action_schema or {})
    except SchemaError as error:
        raise InputError(f"env.action_schema: {error.message}.", key="env.action_schema") from error
    if file := code_of(env):
        check_defined(file, CLASS_NAME)
        return [str(file)]
    return [shlex.join(env.command)] if env.command else []
