"""A primal-dual interior-point method for any Structure."""
