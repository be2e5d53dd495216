"""The `catalogue` directive: every formulation's primal, dual and closed form, from the code."""

import inspect
import re

from catalogue import CATALOGUE
from sphinx.util.docutils import SphinxDirective

import convexml as cm
from convexml import formulations

_VARIANTS = {
    "ridge-radius": "With `radius=`",
    "lasso-radius": "With `radius=`",
    "kernel_svm-hard": "With `C=inf`",
    "logistic-elastic": "With `l1=` and `l2=`",
    "logistic-softmax": "With more than two classes",
}
"""The instances whose mathematics differs from their formulation's first."""


def _entry(name):
    yield f"## {name}"
    yield _description(getattr(formulations, name))
    yield f"Reference: {{func}}`~convexml.formulations.{name}`."
    yield from _mathematics(CATALOGUE[name]())
    for case, heading in _VARIANTS.items():
        if case.startswith(f"{name}-"):
            yield f"### {heading}"
            yield from _mathematics(CATALOGUE[case]())


def _mathematics(problem):
    yield from _typeset("**Primal**", cm.latex(problem))
    try:
        dual = cm.dual(problem)
    except ValueError:
        heading = "**Optimality conditions.** `cm.dual` does not take this problem."
        yield from _typeset(heading, cm.kkt(problem).latex)
    else:
        yield from _typeset("**Dual**", cm.latex(dual))
    yield from _closed_form(problem)


def _closed_form(problem):
    if problem.info.closed_form is None:
        yield "**Closed form.** There is none, so the certificate is the check."
        return
    function, error = problem.info.closed_form.func, cm.solve(problem).closed_form_error
    yield f"**Closed form.** {_description(function)}"
    yield f"<details><summary>Its source, which agrees with the solver to {error:.0e}</summary>"
    yield f"```python\n{inspect.getsource(function)}```"
    yield "</details>"


def _description(function):
    """A docstring's mathematics, then a list of its arguments, which define the other symbols."""
    mathematics, _, rest = inspect.getdoc(function).partition("Args:\n")
    arguments = rest.partition("\n\n")[0]
    return mathematics + re.sub(r"^    (\w[\w, ]*):", r"- `\1`:", arguments, flags=re.MULTILINE)


def _typeset(heading, latex):
    return heading, f"```{{math}}\n{latex}\n```"


class Catalogue(SphinxDirective):
    """A formulation that has no instance in the tests' catalogue fails the build."""

    def run(self):
        self.env.note_reread()
        order = list(CATALOGUE).index
        names = sorted(set(formulations.__all__) - {"linear"}, key=order)
        text = "\n\n".join(paragraph for name in names for paragraph in _entry(name))
        return self.parse_text_to_nodes(text, allow_section_headings=True)


def setup(app):
    app.add_directive("catalogue", Catalogue)
    return {"parallel_read_safe": True}
