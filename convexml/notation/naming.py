"""Which name each variable, parameter and array goes by."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import chain, count
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from convexml.expressions.leaves import Gram
from convexml.notation.spelling import symbol

# For a scalar, a vector and a matrix. After the last, the first is numbered.
_POOLS = {
    cp.Variable: ("t s r", "x z u v w", "Z W U V Y"),
    cp.Parameter: ("lam gamma rho mu kappa", "theta phi psi", "Theta Phi Psi"),
    cp.Constant: ("k", "c d a b g h p q", "A B D F G H M"),
}


class Name(NamedTuple):
    """A name, and whether the leaf is the transpose or the negative of what bears it."""

    plain: str
    transposed: bool = False
    negated: bool = False


def given_name(node: Any) -> str | None:
    """Return the name that the user gave to a leaf, if any."""
    if isinstance(node, cp.Constant):
        return node._name  # Without one, `name()` prints the whole array.
    if isinstance(node, cp.Variable | cp.Parameter):
        return None if node.name() in (f"var{node.id}", f"param{node.id}") else node.name()
    return None


class FreshNames:
    """Hands out names that print unlike each other, and unlike any in a table of `Symbols`."""

    def __init__(self, symbols: Any = None) -> None:
        leaves = [*symbols.variables, *symbols.parameters] if symbols else []
        names = [*map(symbols.name, leaves), *symbols.data] if symbols else []
        self.taken = {symbol(name).text for name in names}
        self._numbers: dict[str, Iterator[int]] = defaultdict(lambda: count(1))

    def __call__(self, choices: str) -> str:
        """Return the first free name of several, such as "nu mu", or else the first, numbered."""
        return self.numbered(choices.split()[0], unless=choices.split())

    def numbered(self, base: str, unless: Sequence[str] = ()) -> str:
        """Return the base with the next free number, unless one of these names is free."""
        names = chain(unless, (f"{base}_{k}" for k in self._numbers[base]))
        name = next(name for name in names if symbol(name).text not in self.taken)
        self.taken.add(symbol(name).text)
        return name


class Namer:
    """Hands out distinct names, and the same name to equal arrays.

    Variables and parameters are named at once, so that their names do not depend on what is
    printed. Arrays are named when first asked for, so that hidden ones use up no letters.
    """

    def __init__(self, leaves: Sequence[Any], names: Mapping[str, Any]) -> None:
        own = {k: v for k, v in names.items() if isinstance(k, str) and not k.startswith("_")}
        self._user_leaves = dict(_user_leaves(own))
        self._user_arrays = dict(_user_arrays(own))
        self._known: dict[int, tuple[Any, Name]] = {}
        self._arrays: dict[Hashable, list[tuple[Any, Name]]] = defaultdict(list)
        self.data: dict[str, tuple[tuple[int, ...], Any]] = {}
        """The shape and the value (None for a Gram matrix) behind each named constant."""

        # A name that is wished for is kept for its leaf, unless several unknowns wish for it.
        wishes = [(leaf, symbol(wish).text) for leaf in leaves if (wish := self._wish(leaf))]
        self._fresh = FreshNames()
        self._fresh.taken = {text for _, text in wishes}
        self._fresh.taken |= {symbol(name).text for name in self._user_arrays}
        uses = Counter(text for leaf, text in wishes if not isinstance(leaf, cp.Constant))
        self._reserved = {text for text in self._fresh.taken if uses[text] <= 1}
        unknowns = [leaf for leaf in leaves if not isinstance(leaf, cp.Constant)]
        self._crowded = Counter(_pool(leaf) for leaf in unknowns if not self._wish(leaf))
        for leaf in sorted(unknowns, key=lambda leaf: (not given_name(leaf), leaf.id)):
            self.name(leaf)

    def name(self, leaf: Any) -> Name:
        """Return the leaf's name, choosing one if it has none yet."""
        bearer = leaf.matrix if isinstance(leaf, Gram) else leaf
        if id(bearer) not in self._known:
            # Holding it keeps its address from being used again.
            self._known[id(bearer)] = bearer, self._choose(leaf)
        return self._known[id(bearer)][1]

    def name_family(self, members: Mapping[int, Any]) -> None:
        """Name the arrays that stand in one place in the turns of a loop: a₀, a₁ or X[0], X[1]."""
        leaves = list(members.values())
        if not all(_is_unnamed_array(leaf) and id(leaf) not in self._known for leaf in leaves):
            return
        if any(_relation(leaves[0].value, leaf.value) for leaf in leaves[1:]):
            return
        for name, rows in self._user_arrays.items():
            if isinstance(rows, np.ndarray) and all(
                rows.ndim > 1 and k < len(rows) and _equal(rows[k], leaf.value)
                for k, leaf in members.items()
            ):
                self.data.setdefault(name, (rows.shape, rows))
                self._known |= {id(x): (x, Name(f"{name}[{k}]")) for k, x in members.items()}
                return
        letter = self._letter(leaves[0])
        for k, leaf in members.items():
            self._known[id(leaf)] = leaf, self._record(self._claim(f"{letter}_{k}"), leaf.value)

    def _wish(self, leaf: Any) -> str | None:
        return given_name(leaf) or self._user_leaves.get(id(leaf))

    def _choose(self, leaf: Any) -> Name:
        wish = self._wish(leaf)
        if not isinstance(leaf, cp.Constant):
            return Name(self._claim(wish) if wish else self._letter(leaf))
        if isinstance(leaf, Gram):
            name = Name(self._claim(wish or "K"))
            self.data[name.plain] = leaf.shape, None
            return name
        if not wish:
            return self._name_array(leaf)
        for value, name in self._arrays[wish]:
            if _equal(value, leaf.value):
                return name
        name = self._record(self._claim(wish), leaf.value)
        self._arrays[wish].append((leaf.value, name))
        return name

    def _name_array(self, leaf: Any) -> Name:
        """Name an array after an equal one, else after one of which it is a mirror, else anew."""
        named = {name.plain: value for value, name in self._arrays[_fingerprint(leaf.value)]}
        # Of several names for the same numbers, one of the very shape is the one that was written.
        known = (self._user_arrays | named).items()
        known_first = sorted(known, key=lambda pair: pair[1].shape != leaf.shape)
        related = [
            Name(name, *relation)
            for name, value in known_first
            if (relation := _relation(value, leaf.value))
        ]
        if not related:
            return self._record(self._letter(leaf), leaf.value)
        best = min(related, key=lambda name: name.transposed + name.negated)
        if best.plain in named:
            return best
        value = self._user_arrays.pop(best.plain)
        return best._replace(plain=self._record(self._claim(best.plain), value).plain)

    def _record(self, plain: str, value: Any) -> Name:
        self.data[plain] = value.shape, value
        self._arrays[_fingerprint(value)].append((value, Name(plain)))
        return Name(plain)

    def _claim(self, wish: str) -> str:
        """Take this name, or a numbered one if another leaf has as good a right to it."""
        text = symbol(wish).text
        if text in self._fresh.taken and text not in self._reserved:
            return self._fresh.numbered(wish)
        self._reserved.discard(text)
        self._fresh.taken.add(text)
        return wish

    def _letter(self, leaf: Any) -> str:
        """Take a free letter, or a numbered one if there are too few for all leaves of its kind."""
        pool = _pool(leaf)
        return self._fresh.numbered(pool[0], pool if self._crowded[pool] <= len(pool) else ())


def _is_unnamed_array(leaf: Any) -> bool:
    return isinstance(leaf, cp.Constant) and not given_name(leaf) and leaf.size > 1


def _pool(leaf: Any) -> tuple[str, ...]:
    pools = next(pools for kind, pools in _POOLS.items() if isinstance(leaf, kind))
    return tuple(pools[min(sum(n > 1 for n in leaf.shape), 2)].split())


def _user_leaves(names: Mapping[str, Any]) -> Iterator[tuple[int, str]]:
    """Yield the address and name of each leaf, and of those in lists. Later pairs take priority."""
    for name, value in reversed(list(names.items())):
        if isinstance(value, tuple(_POOLS)):
            yield id(value), name
    for name, value in names.items():
        if isinstance(value, list | tuple) and all(isinstance(x, cp.Variable) for x in value):
            # A short list is a handful of variables that have names of their own; in a long
            # one, the last is only known by the loop's name for it.
            bound = {id(x) for x in names.values()}
            if sum(id(x) in bound for x in value) <= 1 < len(value):
                yield from ((id(x), f"{name}[{k}]") for k, x in enumerate(value))


def _user_arrays(names: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, value in names.items():
        if isinstance(value, list | tuple) and all(isinstance(x, int | float) for x in value):
            value = np.array(value)
        elif hasattr(type(value), "to_numpy"):
            value = value.to_numpy()
        if (isinstance(value, np.ndarray) or sp.issparse(value)) and value.dtype.kind in "biufc":
            yield name, np.asarray(value) if isinstance(value, np.ndarray) else value


def _fingerprint(value: Any) -> Hashable:
    """Return a cheap key that an array shares with its transpose and its negative."""
    sizes = tuple(sorted(n for n in value.shape if n != 1))
    if sp.issparse(value) or value.size == 0:
        return sizes
    return sizes, str(abs(complex(value.flat[0]))), str(abs(complex(value.flat[-1])))


def _equal(a: Any, b: Any) -> bool:
    """Compare two arrays, taking a column to be the same as a vector."""
    if a is b:
        return True
    if sp.issparse(a) or sp.issparse(b):
        return sp.issparse(a) and sp.issparse(b) and a.shape == b.shape and (a != b).nnz == 0
    if a.shape != b.shape and (*a.shape, 1) != b.shape and a.shape != (*b.shape, 1):
        return False
    return np.array_equal(a, b.reshape(a.shape), equal_nan=True)


def _relation(known: Any, value: Any) -> tuple[bool, bool] | None:
    """Return (transposed, negated) if the value is the known array up to those, else None."""
    if _fingerprint(known) != _fingerprint(value):
        return None
    for negated in (False, True):
        signed = -value if negated else value
        if _equal(known, signed):
            return False, negated
        if value.ndim == 2 and _equal(known, signed.T):
            return True, negated
    return None
