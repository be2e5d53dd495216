"""What a problem is, and how the solvers fare on it."""
