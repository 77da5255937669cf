"""Posting alerts to the address that the user has set. It is a secret, so it is never logged."""

import logging
import os
from typing import Any

import httpx

from cockpit.config.settings import setting
from cockpit.errors import CockpitError


def post(message: dict[str, Any]) -> str | None:
    """What went wrong, if anything."""
    logging.getLogger("httpx").setLevel(logging.WARNING)  # the user's code may have turned logging up
    try:
        if url := os.environ.get("COCKPIT_WEBHOOK") or setting("webhook"):
            with httpx.stream("POST", str(url), json=message, timeout=5) as reply:
                return None if reply.is_success else f"it answered {reply.status_code}"
    except (httpx.HTTPError, httpx.InvalidURL, CockpitError) as error:
        return type(error).__name__
    return None
