"""What a solution says: its coefficients, their standard errors, and the constraints that bind."""

from convexml.summary.digest import Digest, digest, summary_of
from convexml.summary.rank import spectrum
from convexml.summary.report import Summary, summarize

__all__ = ["Digest", "Summary", "digest", "spectrum", "summarize", "summary_of"]
