"""Follow the central path of any Structure, by primal-dual steps."""
