"""Labels that were meant to be one class, but were typed in two ways."""

import unicodedata
from collections.abc import Iterable
from typing import Any


def lookalikes(classes: Iterable[Any]) -> tuple[str, str] | None:
    """Two labels that differ only in spacing, Unicode form, a word's case or its full stop.

    >>> lookalikes(["Yes", "no", "yes "]), lookalikes(["AA", "Aa", "B", "B+"])
    (('Yes', 'yes '), None)
    """
    seen: dict[str, str] = {}
    for label in classes:
        if isinstance(label, str) and (first := seen.setdefault(_plain(label), label)) != label:
            return first, label
    return None


def _plain(label: str) -> str:
    text = " ".join(unicodedata.normalize("NFKC", label).split())
    # In a short code, such as a letter or a genotype, the case is the meaning.
    return text.casefold().removesuffix(".") if sum(map(str.isalpha, text)) > 2 else text
