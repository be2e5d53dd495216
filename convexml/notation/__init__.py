"""Any cvxpy Problem as mathematics, in text and in LaTeX."""
