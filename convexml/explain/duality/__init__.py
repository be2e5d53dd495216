"""The Lagrange dual of any problem that has a Structure, in the user's symbols."""

from convexml.explain.duality.assembly import dual

__all__ = ["dual"]
