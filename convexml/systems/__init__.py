"""The linear algebra under the solvers and the certificate: one system, factored three ways."""

from convexml.systems.base import Factor, System
from convexml.systems.choice import system

__all__ = ["Factor", "System", "system"]
