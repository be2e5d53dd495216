"""Smooth losses, with any penalties and constraints, by Newton's method."""
