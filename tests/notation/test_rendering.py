"""The LaTeX of every problem, dual and KKT system is accepted by KaTeX."""

import json
import shutil
import subprocess

import pandas as pd
import pytest
from catalogue import CATALOGUE, X, Y
from wild_problems import GENERAL, STRUCTURED

import convexml as cm

RENDER = """
const katex = require("katex"), errors = [];
for (const source of JSON.parse(require("fs").readFileSync(0, "utf8"))) {
  try { katex.renderToString(source, {displayMode: true, strict: "error"}); }
  catch (error) { errors.push(error.message); }
}
console.log(JSON.stringify(errors));
"""


def render(sources):
    """KaTeX's complaints."""
    found = ["node", "-e", "require('katex')"]
    if not shutil.which("node") or subprocess.run(found, capture_output=True).returncode:
        pytest.skip("needs node, with katex on NODE_PATH")
    command = ["node", "-e", RENDER]
    run = subprocess.run(command, input=json.dumps(sources), capture_output=True, text=True)
    return json.loads(run.stdout)


def test_everything_renders():
    assert render([r"\frac{1}{"])
    names = ["a_b & 50% <x>", r"\end{aligned}", "$#~^", "{", "plain"]
    awkward = cm.lasso(pd.DataFrame(X, columns=names), Y, lam=1)
    bounds = [(awkward.coef(name) <= 1).set_label(name) for name in names]
    awkward = awkward.subject_to(bounds, awkward.coef(names[:2]) >= -1)
    cm.solve(awkward)
    cases = {case: build() for case, build in (CATALOGUE | STRUCTURED | GENERAL).items()}
    sources = []
    for case, problem in (cases | {"awkward": awkward}).items():
        sources += [cm.latex(problem), cm.kkt(problem).latex]
        if case not in GENERAL and not case.startswith(("pca", "kmeans")):
            sources.append(cm.latex(cm.dual(problem)))
    assert render(sources) == []
