"""The methods that are not a convex solve, on checked arrays."""
