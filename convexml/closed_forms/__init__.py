"""The textbook's solution of each formulation, and the predictor that follows from a solution.

They are in plain NumPy and share no code with the solvers, so they can disagree with an answer.
Each takes the `values` of a solve, and gives None where it does not apply or would cost too much.
S and F are the diagonal matrices of the weights s and the factors f, and r = Xw + b − y.
"""
