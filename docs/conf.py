"""The site's settings. CONTRIBUTING.md says how to build it."""

import subprocess
import sys
from itertools import takewhile
from pathlib import Path

DOCS = Path(__file__).resolve().parent
# The catalogue shows the same instances that the tests solve.
sys.path += [str(DOCS / "_ext"), str(DOCS.parent / "tests")]

project = html_title = "convexml"
extensions = [
    "myst_parser",
    "sphinx.ext.autodoc",
    "sphinx.ext.napoleon",
    "sphinx_gallery.gen_gallery",
    "formulation_pages",
    "printed_mathematics",
]
exclude_patterns = ["sg_execution_times.rst"]
default_role = "literal"
myst_heading_anchors = 2

autodoc_default_options = {
    "members": True,
    "member-order": "bysource",
    "exclude-members": "along, blocks, noted, stacked",
}
autodoc_typehints = "none"
autodoc_preserve_defaults = True
napoleon_custom_sections = [("Attributes", "params_style")]
toc_object_entries_show_parents = "hide"

sphinx_gallery_conf = {
    "examples_dirs": "../problems",
    "gallery_dirs": "lessons",
    "filename_pattern": r"\.py$",
    "within_subsection_order": "FileNameSortKey",
    "reset_modules": ("matplotlib", "printed_mathematics.print_as_latex"),
    "image_srcset": ["2x"],
    "write_computation_times": False,
    "abort_on_example_error": True,
}

# KaTeX is copied into the site, so that no page needs a network. It takes MathJax's place.
_katex = subprocess.check_output(["node", "-p", "require.resolve('katex')"], cwd=DOCS, text=True)
mathjax_path = "katex.min.js"
mathjax_inline = mathjax_display = ["", ""]

html_theme = "furo"
html_static_path = ["_static", str(Path(_katex.strip()).parent)]
html_css_files = ["katex.min.css", "site.css"]
html_js_files = ["mathematics.js"]
html_show_copyright = html_copy_source = False


def _skip_generated(app, what, name, member, skip, options):
    """scikit-learn adds `set_fit_request` and its like to every estimator."""
    return True if name.startswith("set_") and name.endswith("_request") else None


def _keep_bars(app, what, name, member, options, lines):
    """In a docstring's prose, |r| is an absolute value and not a substitution."""
    prose = list(takewhile(lambda line: not line.startswith(">>>"), lines))
    lines[: len(prose)] = [line.replace("|", r"\|") for line in prose]


def setup(app):
    app.connect("autodoc-process-docstring", _keep_bars)
    app.connect("autodoc-skip-member", _skip_generated)
