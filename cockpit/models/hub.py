"""Pushing a folder to the Hub. This module loads no torch."""

from collections.abc import Collection
from pathlib import Path

from huggingface_hub import HfApi, errors, get_token
from huggingface_hub.utils import httpx, validate_repo_id  # type: ignore[attr-defined]

from cockpit.errors import CockpitError, InputError
from cockpit.text import one_line

_LOG_IN = "Log in with a token that may write: hf auth login"


def check_push(repo: str) -> None:
    """Check what needs no network, so that long work is not done for a push that must fail."""
    try:
        validate_repo_id(repo)
    except errors.HFValidationError as error:
        raise InputError(f"{repo!r} cannot name a Hub repository.", "Write it as USER/NAME.") from error
    if get_token() is None:
        raise CockpitError(f"Pushing to {repo} needs a Hub login, and no token is stored.", _LOG_IN)


def push_folder(
    folder: Path, repo: str, *, private: bool = True, message: str, ignore: Collection[str] = ()
) -> str:
    """Push a folder, unchanged, and return the repository's URL. `ignore` holds file names or globs."""
    check_push(repo)
    api = HfApi()
    try:
        url = api.create_repo(repo, private=private, exist_ok=True)
        # A repository that already exists keeps its visibility, whatever was asked for.
        if private and not api.model_info(url.repo_id).private:
            raise CockpitError(
                f"{url.repo_id} already exists and is public, so nothing was pushed.",
                "Choose another name, make it private, or ask for a public push.",
            )
        api.upload_folder(
            repo_id=url.repo_id, folder_path=folder, commit_message=message, ignore_patterns=list(ignore)
        )
    except errors.HfHubHTTPError as error:
        status = error.response.status_code
        said = f": {one_line(error.server_message).rstrip('.')}" if error.server_message else ""
        remedy = _LOG_IN if status in (401, 403) else "Try again."
        raise CockpitError(f"The Hub answered {status} to the push to {repo}{said}.", remedy) from error
    except errors.OfflineModeIsEnabled as error:
        raise CockpitError(f"Cannot push to {repo} in offline mode.", "Unset HF_HUB_OFFLINE.") from error
    except httpx.TransportError as error:
        raise CockpitError(f"The Hub cannot be reached to push to {repo}.", "Check the network.") from error
    except (OSError, RuntimeError, ValueError) as error:  # The transfer of large files raises these.
        cause = f"The push to {repo} failed: {one_line(str(error)).rstrip('.')}."
        raise CockpitError(cause, "Try again.") from error
    return str(url)
