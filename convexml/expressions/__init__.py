"""cvxpy's expression trees: our own leaves, and the one place that names its nodes."""
