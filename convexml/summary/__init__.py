"""What a solution says: its coefficients, their standard errors, and the constraints that bind."""

from convexml.summary.binding import Binding, binding_constraints
from convexml.summary.digest import Digest, digest, summary_of
from convexml.summary.inference import NoStandardErrors, StandardErrors, standard_errors
from convexml.summary.rank import spectrum
from convexml.summary.report import Summary, summarize

__all__ = [
    "Binding",
    "Digest",
    "NoStandardErrors",
    "StandardErrors",
    "Summary",
    "binding_constraints",
    "digest",
    "spectrum",
    "standard_errors",
    "summarize",
    "summary_of",
]
