"""Mathematics in plain ASCII, for a console that cannot show it."""

import re
import sys

from convexml.notation.spelling import GREEK
from convexml.notation.typeset import LOWERED, PLAIN, RAISED

_SPELLINGS = """
    − -    × x    · *    ∘ .*   ½ (1/2)   √ sqrt   ⊗ (x)   ‖ ||   ⟨ <    ⟩ >    ᵀ '
    ≤ <=   ≥ >=   ⪯ <<   ⪰ >>   ∈ in      ≈ ~      ≠ !=    → ->   ⋯ ...  ⋮ ...  … ...
    ℝ R    ℂ C    ℤ Z    𝕊 S    ℍ H       𝟏 1      ∞ inf   ᵢ _i   ⱼ _j   ∂ d    ∇ grad_
    ¼ (1/4)
"""
_SIGNS = dict(re.findall(r"(\S) (\S+)", _SPELLINGS))
_GREEK = "".join(GREEK)
_REWRITES = [
    ("‖∞", "‖_inf"),
    ("ᵢⱼ", "_ij"),
    # Σ is a sum unless it stands alone, follows a transpose, or multiplies another matrix.
    (r"(?<!ᵀ)Σ(?=[(‖|_ᵢⱼ])", "sum"),
    (r"(?<!ᵀ)Σ ?(?=[a-zα-ω])|(?<!ᵀ)Σ (?=[\w(‖|])", "sum "),
    # A spelled-out letter must not run into its neighbours.
    (rf"(?<=[A-Za-z0-9{_GREEK}])(?=[{_GREEK}𝟏])", " "),
    (rf"(?<=[{_GREEK}])(?=[A-Za-z]|‖[^_{LOWERED}])", " "),
    (rf"(?<=[{RAISED}{LOWERED}])(?![{RAISED}{LOWERED}ᵀ])(?=[\w‖(])", " "),
]


def console_safe(text: str) -> str:
    """Return the text as it is if standard output can encode it, else with ASCII mathematics."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    try:
        text.encode(encoding)
    except UnicodeEncodeError:
        return _spelled_out(text).encode(encoding, "backslashreplace").decode(encoding)
    return text


def _spelled_out(text: str) -> str:
    for pattern, replacement in _REWRITES:
        text = re.sub(pattern, replacement, text)
    text = _unscripted(_unscripted(text, RAISED, "^"), LOWERED, "_")
    return text.translate(str.maketrans(_SIGNS | GREEK))


def _unscripted(text: str, digits: str, mark: str) -> str:
    def plain(match: re.Match[str]) -> str:
        run = match[0].translate(str.maketrans(digits, PLAIN))
        return f"{mark}({run})" if "×" in run else mark + run

    return re.sub(f"[{digits}]+", plain, text)
