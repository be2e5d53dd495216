"""A piece of mathematics in both spellings, and the algebra that brackets it only where needed."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum

PLAIN, RAISED, LOWERED = "0123456789+−×", "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻ˣ", "₀₁₂₃₄₅₆₇₈₉₊₋ₓ"
RAISE, LOWER = str.maketrans(PLAIN, RAISED), str.maketrans(PLAIN, LOWERED)


class Level(IntEnum):
    """How tightly a piece holds together. A looser piece is bracketed inside a tighter one."""

    SUM = 0  # a + b, −a
    OPEN = 1  # Σa and a/b, which would swallow a factor on their right
    ENTRYWISE = 2  # a ∘ b
    PRODUCT = 3  # Ax
    POWER = 4  # a², Aᵀ
    ATOM = 5  # a, f(a), ‖a‖


@dataclass(frozen=True)
class Math:
    """One piece of mathematics, as Unicode `text` and as `latex` without delimiters.

    Attributes:
        wordy: it is spelled with a word, so that a neighbouring factor needs a dot.
        negated: for a piece that opens with a minus sign, the same piece without it.
        flipped: its transpose, where that has a better spelling than an added ᵀ.
    """

    text: str
    latex: str
    level: Level = Level.ATOM
    wordy: bool = field(default=False, repr=False)
    negated: Math | None = field(default=None, repr=False, compare=False)
    flipped: Math | None = field(default=None, repr=False, compare=False)

    def __str__(self) -> str:
        return self.text


DOTS, VDOTS = Math("⋯", r"\cdots"), Math("⋮", r"\vdots")
ZERO, ONE, TWO = Math("0", "0"), Math("1", "1"), Math("2", "2")
IDENTITY = Math("I", "I")
_FRACTIONS = {
    "0.5": Math("½", r"\tfrac{1}{2}", Level.POWER),
    "0.25": Math("¼", r"\tfrac{1}{4}", Level.POWER),
}


def fill(text: str, latex: str, *parts: Math, level: Level = Level.ATOM) -> Math:
    """Put the parts in place of each `%s` of the two templates."""
    return Math(text % tuple(p.text for p in parts), latex % tuple(p.latex for p in parts), level)


def joined(parts: Sequence[Math], text: str = ", ", latex: str = r",\ ") -> Math:
    """Return the parts with a separator between them."""
    return Math(text.join(p.text for p in parts), latex.join(p.latex for p in parts), Level.SUM)


def bracketed(*parts: Math) -> Math:
    """Return (a, b, ...)."""
    return fill("(%s)", "(%s)", joined(parts))


def tight(part: Math, level: Level) -> Math:
    """Return the part, in brackets if it is looser than `level`."""
    return part if part.level >= level else bracketed(part)


def call(name: str, *arguments: Math, index: Math | None = None) -> Math:
    """Return name(a, b, ...), with the name in upright letters and any index below it."""
    head = Math(name, r"\operatorname{" + name.replace("_", r"\_") + "}")
    return fill("%s%s", "%s%s", subscript(head, index) if index else head, bracketed(*arguments))


def negative(part: Math) -> Math:
    """Return −a. Two minus signs cancel."""
    if part.negated or part == ZERO:
        return part.negated or ZERO
    signed = fill("−%s", "-%s", tight(part, Level.OPEN), level=Level.SUM)
    return replace(signed, negated=part)


def added(terms: Sequence[Math]) -> Math:
    """Return a + b − c, without the zeros."""
    first, *rest = [term for term in terms if term != ZERO] or [ZERO]
    signed = [
        fill(" − %s", " - %s", tight(term.negated, Level.OPEN))
        if term.negated
        else fill(" + %s", " + %s", term)
        for term in rest
    ]
    return joined([first, *signed], "", "") if rest else first


def product(left: Math, right: Math) -> Math:
    """Return the matrix product AB."""
    if left.negated or right.negated:
        return negative(product(*_without_one_sign(left, right)))
    return _adjacent(tight(left, Level.PRODUCT), tight(right, Level.PRODUCT))


def inner(left: Math, right: Math, of_vectors: bool = True) -> Math:
    """Return aᵀb, or ⟨A, B⟩."""
    if of_vectors:
        return product(transposed(left), right)
    return fill("⟨%s, %s⟩", r"\langle %s, %s \rangle", left, right)


def scaled(scalar: Math, part: Math) -> Math:
    """Return a scalar times anything."""
    if scalar.negated or part.negated:
        return negative(scaled(*_without_one_sign(scalar, part)))
    if ONE in (scalar, part):
        return part if scalar == ONE else scalar
    scalar = _FRACTIONS.get(scalar.text, scalar)
    return _adjacent(tight(scalar, Level.PRODUCT), tight(part, Level.OPEN))


def entrywise(left: Math, right: Math) -> Math:
    """Return a ∘ b."""
    if left.negated or right.negated:
        return negative(entrywise(*_without_one_sign(left, right)))
    parts = [p if p.level == Level.ENTRYWISE else tight(p, Level.POWER) for p in (left, right)]
    return fill("%s ∘ %s", r"%s \circ %s", *parts, level=Level.ENTRYWISE)


def quotient(top: Math, bottom: Math) -> Math:
    """Return a/b."""
    if top.negated or bottom.negated:
        return negative(quotient(*_without_one_sign(top, bottom)))
    if bottom.text == "2":
        return scaled(_FRACTIONS["0.5"], top)
    if bottom.text.isdigit() and top.level < Level.PRODUCT:
        return scaled(fill("(1/%s)", r"\frac{1}{%s}", bottom, level=Level.POWER), top)
    text = f"{tight(top, Level.PRODUCT).text}/{tight(bottom, Level.POWER).text}"
    return Math(text, rf"\frac{{{top.latex}}}{{{bottom.latex}}}", Level.OPEN)


def power(base: Math, exponent: Math) -> Math:
    """Return aᵖ."""
    base = tight(base, Level.ATOM)
    raised = _script(exponent, RAISE, "^")
    return Math(base.text + raised, f"{base.latex}^{{{exponent.latex}}}", Level.POWER, base.wordy)


def subscript(base: Math, index: Math) -> Math:
    """Return aᵢ."""
    lowered = index.text if index.text == "∞" else _script(index, LOWER, "_")
    return Math(base.text + lowered, f"{base.latex}_{{{index.latex}}}", wordy=base.wordy)


def transposed(part: Math) -> Math:
    """Return Aᵀ. Two transposes cancel."""
    if part.negated:
        return negative(transposed(part.negated))
    if part.flipped:
        return part.flipped
    marked = fill("%sᵀ", r"%s^\top", tight(part, Level.ATOM), level=Level.POWER)
    return replace(marked, wordy=part.wordy and part.level == Level.ATOM, flipped=part)


def summed(part: Math, indices: str = "") -> Math:
    """Return Σa, or with `indices` such as "ij", Σᵢⱼ a."""
    if part.negated:
        return negative(summed(part.negated, indices))
    if not part.latex.startswith(r"\sum"):
        part = tight(part, Level.ENTRYWISE)
    spaced = indices or part.level < Level.POWER or part.wordy or _opens_with_operator(part)
    text = "Σ" + indices.translate(str.maketrans("ij", "ᵢⱼ")) + " " * bool(spaced) + part.text
    below = f"_{{{indices}}}" if indices else ""
    return Math(text, rf"\sum{below} {part.latex}", Level.OPEN)


def norm(part: Math, order: Math, axis: int | None = None) -> Math:
    """Return ‖a‖ₚ, or the norm of each column (axis 0) or of each row (axis 1)."""
    if axis is None:
        return subscript(fill("‖%s‖", r"\lVert %s \rVert", part), order)
    return call(("colnorm", "rownorm")[axis], part, index=order)


def _without_one_sign(left: Math, right: Math) -> tuple[Math, Math]:
    return (left.negated, right) if left.negated else (left, negative(right))


def _opens_with_operator(part: Math) -> bool:
    return part.latex.startswith((r"\sum", r"\operatorname"))


def _adjacent(left: Math, right: Math) -> Math:
    """Set two factors side by side, with a space or a dot where they would run together."""
    # In text, the matrix Σ before a vector would read as a sum.
    like_a_sum = left.latex == r"\Sigma" and not right.text[0].isupper()
    after_word = left.wordy and not left.text.endswith("ᵀ")
    if _opens_with_operator(right):
        gap = " ", r"\, "
    elif right.text[0] in "0123456789½¼" or after_word or right.wordy or like_a_sum:
        gap = "·", r" \cdot "
    else:
        gap = "", " "
    level = min(right.level, Level.PRODUCT)
    return replace(joined([left, right], *gap), level=level, wordy=left.wordy or right.wordy)


def _script(part: Math, table: dict[int, int], mark: str) -> str:
    """Return small digits where Unicode has them, else the part behind `^` or `_`."""
    if set(part.text) <= set(PLAIN):
        return part.text.translate(table)
    return mark + (part.text if len(part.text) == 1 else f"({part.text})")
