"""Why a problem has no answer, in the user's terms and on evidence that has been checked."""

from convexml.diagnosis.convexity import check_problem
from convexml.diagnosis.inquiry import Diagnosis
from convexml.diagnosis.programs import UndecidedError

__all__ = ["Diagnosis", "UndecidedError", "check_problem"]
