"""scikit-learn estimators. The convex ones take any convex constraint and carry a certificate."""

__all__: list[str] = []
