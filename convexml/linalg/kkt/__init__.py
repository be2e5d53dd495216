"""The linear algebra under the solvers and the certificate: one system, factored four ways."""

from convexml.linalg.kkt.base import Factor, System
from convexml.linalg.kkt.choice import system

__all__ = ["Factor", "System", "system"]
