"""The words of a text, also in scripts that put no spaces between them."""

import re

# Thai, Lao, Tibetan, Myanmar, Khmer, kana and Han.
_UNSPACED = re.compile(r"[\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uff66-\uff9f]")


def words_of(text: str) -> list[str]:
    """Return what spaces separate. Where a script has none, ICU's dictionaries find the words."""
    if not _UNSPACED.search(text):
        return text.split()
    from icu4py.breakers import WordBreaker

    words = []
    for piece in text.encode(errors="replace").decode().split():
        if _UNSPACED.search(piece):
            words += [word for word in WordBreaker(piece, "und") if any(map(str.isalnum, word))]
        else:
            words.append(piece)
    return words
