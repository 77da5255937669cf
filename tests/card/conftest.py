import pytest
from support import card


@pytest.fixture(scope="session")
def card_variables(tmp_path_factory):
    if reason := card.why_unavailable():
        pytest.skip(reason)
    return card.build(tmp_path_factory.mktemp("card"))


@pytest.fixture
def on_card(card_variables, monkeypatch):
    """A function that gives the commands of this test a card: an H100, unless its variables say otherwise."""

    def use(**variables):
        for name, value in (card_variables | variables).items():
            monkeypatch.setenv(name, value)

    return use
