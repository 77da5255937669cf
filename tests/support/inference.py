"""The API's work in the test's own process, which spares it the seconds that importing torch takes."""

import json
from unittest.mock import patch

from cockpit import api
from cockpit.inference.__main__ import work


def here(function, *arguments, **options):
    """Returns the result and the notes."""
    notes = []

    def at_once(name, request, listener):
        found = work(
            name, json.loads(json.dumps(request)), lambda *_: None, lambda _, text: notes.append(text)
        )
        return json.loads(json.dumps(found))

    with patch.object(api, "work", at_once):
        return function(*arguments, **options), notes
