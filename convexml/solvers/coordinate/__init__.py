"""Coordinate descent, on the variables for smooth losses and on the rows for nonsmooth ones."""
