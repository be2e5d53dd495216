"""What a Python loop wrote: runs of like terms or constraints, and which of them to show."""

import re
from collections.abc import Hashable, Iterator, Sequence
from itertools import islice
from typing import Any

from convexml.expressions.nodes import every
from convexml.notation.naming import Namer, given_name

_LONGEST_RUN = 8
_LONGEST_BODY = 12
_MOST_SHOWN = 40


class Gap:
    """A leaf that stands for the expressions or constraints that are left out: its `members`."""

    args = ()

    def __init__(self, items: Sequence[Any]) -> None:
        self.members = [member for item in items for member in members(item)]
        self.label = f"{len(self.members):,} more"


def members(item: Any) -> list[Any]:
    """Return what an item of an abbreviated list stands for."""
    return item.members if isinstance(item, Gap) else [item]


def nodes(root: Any) -> Iterator[Any]:
    """Yield the nodes of a tree, or of a list of trees, in the order in which they are read."""
    return every([root], left_to_right=True)


def abbreviated(items: Sequence[Any], namer: Namer) -> list[Any]:
    """Return the items with a Gap for the middle of each loop, and of a list that is still long."""
    if len(items) <= _LONGEST_RUN:
        return list(items)
    numbers: dict[Hashable, int] = {}
    forms = [numbers.setdefault(_form(item), len(numbers)) for item in items]
    shown, start = [], 0
    while start < len(items):
        period, turns = _loop_at(forms, start)
        run = list(items[start : start + period * turns])
        if turns > 1:
            kept = (0, 1, turns - 1) if period == 1 else (0, turns - 1)
            trees = [nodes(run[k * period : (k + 1) * period]) for k in kept]
            for place in zip(*trees, strict=False):
                namer.name_family(dict(zip(kept, place, strict=True)))
            middle = slice((len(kept) - 1) * period, -period)
            run[middle] = [Gap(run[middle])]
        shown += run
        start += period * turns
    if len(shown) > _MOST_SHOWN:
        middle = slice(_MOST_SHOWN // 2, -3)
        shown[middle] = [Gap(shown[middle])]
    return shown


def _loop_at(forms: list[int], start: int) -> tuple[int, int]:
    """Return the items in a turn, and the turns, of a long loop that starts here. Else 1 and 1."""
    for period in range(1, _LONGEST_BODY + 1):
        end = start + period
        while end < len(forms) and forms[end] == forms[end - period]:
            end += 1
        if (turns := (end - start) // period) > _LONGEST_RUN:
            return period, turns
    return 1, 1


def _form(item: Any) -> Hashable:
    """Return what the turns of a loop share: all but sizes, values and the digits in names."""
    # The first nodes tell like from unlike, and a bound keeps shared subtrees from being rewalked.
    head = list(islice(nodes(item), 60))
    names = " ".join([item.label or "", *(given_name(node) or "" for node in head)])
    return tuple(map(type, head)), re.sub(r"\d+", "", names)
