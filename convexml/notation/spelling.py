"""How names, numbers and users' own words are written."""

import math
import re
import unicodedata
from dataclasses import replace

from convexml.notation.typeset import Level, Math, fill, negative, power, subscript

_GREEK_NAMES = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau "
    "upsilon phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega"
)
GREEK = dict(zip("αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ", _GREEK_NAMES.split(), strict=True))
"""The name of each Greek letter, which is also its LaTeX command."""

_LETTERS = {name: letter for letter, name in GREEK.items()}
_LETTERS |= dict.fromkeys(["lam", "lambd", "lamda", "lmbda", "lmbd", "lamb"], "λ") | {"eps": "ε"}
_PENALTIES = {"l1": "lam1", "l2": "lam2"}
_NUMBERED = re.compile(r"(.*?[^\d_])_?([0-9]+)")
_ROW = re.compile(r"(.+)(\[[0-9]+\])")

# MathJax and KaTeX disagree about escapes inside \text, so these are set outside it.
_ESCAPES = {sign: "\\" + sign for sign in "_&%$#{}"} | {
    "\\": r"\backslash ",
    "^": r"{\wedge}",
    "~": r"{\sim}",
    "<": r"{\lt}",
    ">": r"{\gt}",
}
_SPECIAL = re.compile(f"([{re.escape(''.join(_ESCAPES))}])")


def words(text: str) -> Math:
    r"""Return a user's text as text: no character of it acts as LaTeX or HTML.

    >>> print(words("50% <x>").latex)
    \text{50}\%\text{ }{\lt}\text{x}{\gt}
    """
    line = "".join(c if c.isprintable() else " " for c in unicodedata.normalize("NFC", text))
    pieces = [_ESCAPES.get(p) or rf"\text{{{p}}}" for p in _SPECIAL.split(line) if p]
    return Math(line, "".join(pieces), wordy=True)


def symbol(name: str) -> Math:
    """Return the symbol for a name.

    >>> [symbol(name).text for name in ("w", "alpha", "lambda_", "l1", "x_2", "risk")]
    ['w', 'α', 'λ', 'λ₁', 'x₂', 'risk']
    """
    name = _PENALTIES.get(name, name) or "?"
    if row := _ROW.fullmatch(name):
        matrix = symbol(row[1])
        return replace(matrix, text=matrix.text + row[2], latex=matrix.latex + row[2])
    if (numbered := _NUMBERED.fullmatch(name)) and (base := _letter(numbered[1])):
        return subscript(base, Math(numbered[2], numbered[2]))
    if letter := _letter(name):
        return letter
    word = words(name)
    # Braces keep a later power on the whole name; quotes keep "a + b" from reading as a sum.
    text = word.text if re.fullmatch(r"\w+", name) else f'"{word.text}"'
    return Math(text, f"{{{word.latex}}}", wordy=True)


def _letter(name: str) -> Math | None:
    letter = _LETTERS.get(name.removesuffix("_"), name)
    if letter in GREEK:
        return Math(letter, "\\" + GREEK[letter])
    return Math(name, name) if re.fullmatch("[A-Za-z]", name) else None


def number(value: complex) -> Math:
    """Return a number to six digits.

    >>> [number(value).text for value in (100.0, -0.25, 1e-8, float("inf"))]
    ['100', '−0.25', '10⁻⁸', '∞']
    """
    if value.imag:
        return fill("(%s + %si)", "(%s + %si)", number(value.real), number(value.imag))
    real = float(value.real) + 0.0
    if real < 0:
        return negative(number(-real))
    if not math.isfinite(real):
        return Math("∞", r"\infty") if real > 0 else words("NaN")
    digits, _, exponent = f"{real:.6g}".partition("e")
    if not exponent:
        return Math(digits, digits)
    scale = power(Math("10", "10"), number(int(exponent)))
    if digits == "1":
        return scale
    return fill(f"{digits}×%s", rf"{digits}{{\times}}%s", scale, level=Level.PRODUCT)


def dimensions(shape: tuple[int, ...]) -> Math:
    """Return a shape as 6×3."""
    return Math("×".join(map(str, shape)), r" \times ".join(map(str, shape)))
