"""Linear operators, curvatures and KKT systems, with no knowledge of any problem."""
