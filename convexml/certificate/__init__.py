"""Measures of optimality that take no solver's word."""

from convexml.certificate.report import Certificate

__all__ = ["Certificate"]
