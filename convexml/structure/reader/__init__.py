"""Read the objective and the constraints of a cvxpy problem as symbolic terms."""
