"""Why a problem has no answer, in the user's terms and on evidence that has been checked."""

from convexml.diagnosis.convexity import check_problem
from convexml.diagnosis.programs import UndecidedError
from convexml.diagnosis.verdict import Diagnosis

__all__ = ["Diagnosis", "UndecidedError", "check_problem"]
