"""What a solution says: its coefficients, their standard errors, and the constraints that bind."""

from convexml.summary.binding import Binding, binding_constraints
from convexml.summary.inference import NoStandardErrors, StandardErrors, standard_errors
from convexml.summary.report import Summary, summarize

__all__ = [
    "Binding",
    "NoStandardErrors",
    "StandardErrors",
    "Summary",
    "binding_constraints",
    "standard_errors",
    "summarize",
]
