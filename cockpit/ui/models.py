"""The list in which a model is chosen."""

from collections.abc import Sequence

from cockpit.ui.dialogs import Pick


def model_picker(heading: str = "Model", first: Sequence[tuple[str, str]] = ()) -> Pick:
    from cockpit.preflight.model_list import model_choices

    return Pick(heading, [*first, *model_choices()], other="a Hub id or a folder")
