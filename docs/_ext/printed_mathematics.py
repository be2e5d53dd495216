"""Typeset the Problems, duals and KKT systems that a lesson prints.

The gallery captures output as text. So while a lesson runs they print as LaTeX between `$$` lines,
and each block of output is later cut at those lines.
"""

import re

from docutils import nodes

from convexml.notation.display import Statement

_LATEX = re.compile(r"\$\$\n(.*?)\n\$\$", re.DOTALL)


def print_as_latex(gallery_conf, lesson):
    """Called by the gallery before each lesson."""
    Statement.__repr__ = Statement._repr_latex_


def _typeset(app, doctree):
    for block in list(doctree.findall(nodes.literal_block)):
        if "sphx-glr-script-out" in block["classes"]:
            block.parent.replace(block, list(_pieces(block)))


def _pieces(block):
    for position, text in enumerate(_LATEX.split(block.astext())):
        if position % 2:
            math = nodes.math_block(text, text, number=None, label=None, **{"no-wrap": True})
            yield nodes.container("", math, classes=["printed"])
        elif text := text.strip("\n"):
            yield nodes.literal_block(text, text, **block.attributes)


def setup(app):
    # Before Sphinx notes which pages have mathematics.
    app.connect("doctree-read", _typeset, priority=100)
    return {"parallel_read_safe": True}
