"""What a Python loop wrote: runs of like terms or constraints, and which of them to show."""

import re
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from convexml.notation.naming import given_name

_LONGEST_RUN = 8
_LONGEST_BODY = 12
_MOST_SHOWN = 40


@dataclass(frozen=True)
class Gap:
    """Stands for `count` items that are left out."""

    count: int


@dataclass(frozen=True)
class Run:
    """`turns` like groups of `period` items each, the first of them at `start`."""

    start: int
    period: int
    turns: int

    def turn(self, k: int) -> range:
        """Return the positions of the items of turn k."""
        return range(self.start + k * self.period, self.start + (k + 1) * self.period)

    @property
    def shown(self) -> tuple[int, ...]:
        """The turns that are printed; the gap comes before the last."""
        return (0, 1, self.turns - 1) if self.period == 1 else (0, self.turns - 1)


def nodes(root: Any) -> Iterator[Any]:
    """Yield each node under the root once, from left to right, without recursion."""
    seen, stack = set(), [root]
    while stack:
        node = stack.pop()
        if id(node) not in seen:
            seen.add(id(node))
            yield node
            # Problems and objectives hold lists among their arguments.
            stack.extend(reversed(node if isinstance(node, list) else node.args))


def long_runs(items: Sequence[Any]) -> list[Run]:
    """Return the stretches in which a group of items recurs too often to print."""
    if len(items) <= _LONGEST_RUN:
        return []
    numbers: dict[Hashable, int] = {}
    forms = [numbers.setdefault(_form(item), len(numbers)) for item in items]
    runs, start = [], 0
    while start < len(forms):
        found = (_run_at(forms, start, period) for period in range(1, _LONGEST_BODY + 1))
        if run := next((run for run in found if run.turns > _LONGEST_RUN), None):
            runs.append(run)
        start += run.period * run.turns if run else 1
    return runs


def abbreviated(items: Sequence[Any], runs: Sequence[Run]) -> list[Any]:
    """Return the items with a Gap for the middle of each run, and of a list that is still long."""
    shown: list[Any] = []
    done = 0
    for run in runs:
        last = run.turn(run.turns - 1).start
        kept = run.turn(run.shown[-2]).stop
        shown += [*items[done:kept], Gap(last - kept)]
        done = last
    shown += items[done:]
    if len(shown) > _MOST_SHOWN:
        middle = slice(_MOST_SHOWN // 2, -3)
        shown[middle] = [Gap(sum(x.count if isinstance(x, Gap) else 1 for x in shown[middle]))]
    return shown


def _run_at(forms: list[int], start: int, period: int) -> Run:
    end = start + period
    while end < len(forms) and forms[end] == forms[end - period]:
        end += 1
    return Run(start, period, (end - start) // period)


def _form(item: Any) -> Hashable:
    """Return what the turns of a loop share: all but sizes, values and the digits in names."""
    # The first nodes tell like from unlike, and a bound keeps shared subtrees from being rewalked.
    head = [node for node, _ in zip(nodes(item), range(60), strict=False)]
    names = " ".join([item.label or "", *(given_name(node) or "" for node in head)])
    return tuple(map(type, head)), re.sub(r"\d+", "", names)
