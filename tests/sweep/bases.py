"""Small, well-scaled problems, for `disguises` to disguise.

A base takes a generator and an `Unknown` x of size N, and returns a cost and constraints. It
reaches x only through `x(A, b)`, which is Ax − b, and the other methods of `Unknown`. Its data and
its minimiser are of order 1. A draw whose minimiser is not unique and well conditioned is dropped,
so a base need only have one often. To add a base, write it under `@base()`.
"""

import cvxpy as cp
import numpy as np

N = 5

BASES = {}
"""Each base's function and status, by name."""


def base(status="optimal"):
    def enter(function):
        BASES[function.__name__] = function, status
        return function

    return enter


def _data(rng, rows=15):
    A = rng.normal(size=(rows, N))
    return A, A @ rng.normal(size=N) + rng.normal(size=rows)


def _signed_rows(rng, rows=30):
    """Features times labels, for classes that overlap."""
    return rng.normal(size=(rows, N)) + 0.3


def _planted(rng):
    return rng.normal(size=N).round(2)


@base()
def linear_program(rng, x):
    return x(rng.normal(size=N)), [x(rng.normal(size=(8, N)), 1) <= 0, *x.within(-2, 2)]


@base()
def standard_form(rng, x):
    A = rng.normal(size=(2, N))
    return x(rng.uniform(1, 3, N)), [x(A, A @ rng.uniform(0.5, 1.5, N)) == 0, *x.within(0)]


@base()
def schedule(rng, x):
    """Jobs start in order, as late as their lengths and a deadline let them."""
    lengths = rng.uniform(0.2, 1, N - 1)
    return -x(rng.uniform(1, 2, N)), [x(np.diff(np.eye(N), axis=0), lengths) >= 0, *x.within(-3, 2)]


@base()
def least_squares(rng, x):
    return cp.sum_squares(x(*_data(rng))), []


@base()
def simplex_fit(rng, x):
    return cp.sum_squares(x(*_data(rng, 9))), [x(np.ones(N), 1) == 0, *x.within(0)]


@base()
def equality_fit(rng, x):
    return cp.sum_squares(x(*_data(rng, 9))), [x(*_data(rng, 2)) == 0]


@base()
def quad_form(rng, x):
    F = rng.normal(size=(8, N))
    cost = cp.quad_form(x(), F.T @ F / 8) + x(2 * rng.normal(size=N))
    return cost, [x(rng.normal(size=(4, N)), 0.3) <= 0]


@base()
def monotone_median(rng, x):
    cost = rng.uniform(1, 2, N) @ cp.abs(x(b=rng.normal(size=N)))
    return cost, [x(np.diff(np.eye(N), axis=0)) >= 0]


@base()
def total_variation(rng, x):
    return cp.sum_squares(x(b=rng.normal(size=N))) + cp.norm1(x(np.diff(np.eye(N), axis=0))), []


@base()
def least_absolute(rng, x):
    return cp.norm1(x.with_outlier(*_data(rng), slope=1)), []


@base()
def quantile(rng, x):
    tau = rng.uniform(0.2, 0.8)
    r = x.with_outlier(*_data(rng, 25), slope=tau)
    return cp.sum(cp.maximum(-tau * r, (1 - tau) * r)), []


@base()
def huber(rng, x):
    return cp.sum(cp.huber(x.with_outlier(*_data(rng, 20), slope=1), 0.5)), x.within(-1, 1)


@base()
def hinge(rng, x):
    margins = x.with_outlier(_signed_rows(rng), 1, slope=1)
    return cp.sum(cp.neg(margins)) + cp.sum_squares(x()) / 2, []


@base()
def squared_hinge(rng, x):
    return cp.sum_squares(cp.pos(-x(_signed_rows(rng), 1))) + cp.norm1(x()), []


@base()
def lasso(rng, x):
    return cp.sum_squares(x(*_data(rng))) + rng.uniform(3, 15) * cp.norm1(x()), []


@base()
def group_lasso(rng, x):
    groups = cp.norm(x(np.eye(N)[:2])) + cp.norm(x(np.eye(N)[2:]))
    return cp.sum_squares(x(*_data(rng))) / 4 + rng.uniform(2, 8) * groups, []


@base()
def sum_of_distances(rng, x):
    return sum(cp.norm(x(b=point)) for point in rng.normal(size=(4, N))), x.within(0)


@base()
def l1_ball(rng, x):
    return cp.sum_squares(x(*_data(rng))), [cp.norm1(x()) <= 1.5]


@base()
def l2_ball(rng, x):
    return cp.sum_squares(x(*_data(rng))) / 15, [cp.norm(x()) <= 1]


@base()
def ellipsoid(rng, x):
    return x(2 * rng.normal(size=N)), [cp.sum_squares(x(rng.normal(size=(9, N)), 0.3)) <= 4]


@base()
def bounded_errors(rng, x):
    A = rng.normal(size=(8, N))
    return cp.sum_squares(x()), [cp.abs(x(A, A @ rng.normal(size=N))) <= 0.5]


@base()
def logistic(rng, x):
    return cp.sum(cp.logistic(-x(_signed_rows(rng, 40)))), []


@base()
def logistic_on_a_ball(rng, x):
    return cp.sum(cp.logistic(-x(_signed_rows(rng)))), [cp.norm1(x()) <= 1]


@base()
def poisson(rng, x):
    A, counts = rng.normal(size=(20, N)) / 2, rng.poisson(2, 20)
    return cp.sum(cp.exp(x(A))) - x(counts @ A), []


@base()
def softmax(rng, x):
    """Each row chooses one of three alternatives, which have features of their own."""
    A, chosen = rng.normal(size=(3, 15, N)), rng.integers(3, size=15)
    scores = cp.vstack([x(features) for features in A])
    return cp.sum(cp.log_sum_exp(scores, axis=0)) - x(A[chosen, range(15)].sum(axis=0)), []


@base()
def hinge_by_slacks(rng, x):
    u, margins = cp.Variable(30), x.with_outlier(_signed_rows(rng), 1, slope=1)
    return cp.sum(u) + cp.sum_squares(x()) / 2, [u >= -margins, u >= 0]


@base()
def absolute_by_epigraph(rng, x):
    t, r = cp.Variable(15), x.with_outlier(*_data(rng), slope=1)
    return cp.sum(t), [r <= t, -t <= r]


@base()
def norm_by_epigraph(rng, x):
    t = cp.Variable()
    return t + cp.norm1(x()) / 2, [cp.norm(x(*_data(rng))) <= t]


@base()
def minimax_by_hand(rng, x):
    t, r = cp.Variable(), x(*_data(rng))
    return t, [r <= t, -t <= r]


@base()
def defined_residuals(rng, x):
    r = cp.Variable(15)
    return cp.sum_squares(r), [r == x(*_data(rng)), *x.within(0)]


@base()
def exact_squares(rng, x):
    A = rng.normal(size=(10, N))
    return cp.sum_squares(x(A, A @ _planted(rng))), []


@base()
def exact_absolute(rng, x):
    A = rng.normal(size=(10, N))
    return cp.norm1(x(A, A @ _planted(rng))), x.within(-4, 4)


@base()
def caps_that_cancel(rng, x):
    caps = _planted(rng)
    caps[0] -= caps.sum()
    return -x(np.ones(N)), x.within(upper=caps)


@base()
def optimum_at_the_origin(rng, x):
    return x(rng.uniform(1, 2, N)) + cp.sum_squares(x(rng.normal(size=(3, N)))), x.within(0)


def _budget(rng, x):
    return x(rng.uniform(1, 3, N), 10) <= 0


def _matrix(rng, x, shape):
    """A matrix that is affine in x, and of order 1."""
    A = rng.normal(size=(shape[0] * shape[1], N + 1)) / 2
    return cp.reshape(x(A[:, 1:], A[:, 0]), shape, "C")


@base()
def poisson_with_identity_link(rng, x):
    rates, counts = rng.uniform(0, 1, (12, N)) ** 3, rng.poisson(3, 12) + 1
    return x(rates.sum(axis=0)) - counts @ cp.log(x(rates)), x.within(0)


@base()
def queueing_delay(rng, x):
    delays = cp.inv_pos(-x(b=rng.uniform(2, 3, N)))
    return cp.sum(delays), [x(np.ones(N), 6) == 0, *x.within(0)]


@base()
def raking(rng, x):
    A, prior = rng.normal(size=(2, N)), rng.uniform(0.5, 2, N)
    return cp.sum(cp.kl_div(x(), prior)), [x(A, A @ rng.uniform(0.5, 2, N)) == 0]


@base()
def diminishing_returns(rng, x):
    return -rng.uniform(3, 6, N) @ cp.sqrt(x()) - 2 * cp.sum(cp.log1p(x())), [_budget(rng, x)]


@base()
def market_impact(rng, x):
    impact = rng.uniform(1, 2, N) @ cp.power(cp.abs(x(b=rng.normal(size=N) / 2)), 1.5)
    return impact + x(2 * rng.normal(size=N)), [x(np.ones(N), 1) == 0]


@base()
def three_norm_fit(rng, x):
    return 4 * cp.pnorm(x(*_data(rng)), 3), []


@base()
def geometric_mean(rng, x):
    return -5 * cp.geo_mean(x()), [_budget(rng, x)]


@base()
def fit_with_a_scale(rng, x):
    A, b = _data(rng)
    return cp.quad_over_lin(x(A, b), x(np.eye(N)[0], -3)) + x(np.eye(N)[0]), []


@base()
def worst_errors(rng, x):
    return cp.sum_largest(cp.abs(x(*_data(rng))), 4), []


@base()
def shortfall_limit(rng, x):
    risk = cp.cvar(x(rng.normal(size=(20, N))), 0.8)
    return cp.sum_squares(x(b=2 * rng.normal(size=N))), [risk <= 1]


@base()
def worst_group(rng, x):
    losses = [cp.sum(cp.logistic(-x(_signed_rows(rng, 10)))) for _ in range(3)]
    return cp.maximum(*losses) + cp.sum_squares(x()), []


@base()
def chance_constraints(rng, x):
    rules = [x(rng.normal(size=N), 2) + cp.norm(x(rng.normal(size=(4, N)))) <= 0 for _ in range(3)]
    return cp.sum_squares(x(b=2 * rng.normal(size=N))), rules


@base()
def posynomial_limit(rng, x):
    limit = cp.log_sum_exp(x(rng.normal(size=(8, N)))) <= 2.5
    return cp.sum_squares(x(b=2 * rng.normal(size=N))), [limit]


@base()
def utility_floor(rng, x):
    return x(rng.uniform(1, 3, N)), [rng.uniform(1, 2, N) @ cp.log(x()) >= 1]


@base()
def experiment_design(rng, x):
    V = rng.normal(size=(N, 3))
    information = cp.reshape(x(np.einsum("ki,kj->ijk", V, V).reshape(9, N)), (3, 3), "C")
    return cp.sum_squares(x()) / 2 - 3 * cp.log_det(information), x.within(0)


@base()
def largest_eigenvalue(rng, x):
    M = _matrix(rng, x, (4, 4))
    return cp.lambda_max(M + M.T) + cp.sum_squares(x(b=rng.normal(size=N))), []


@base()
def nuclear_norm(rng, x):
    return cp.normNuc(_matrix(rng, x, (3, 2))) + cp.sum_squares(x(b=rng.normal(size=N))), []


@base()
def spectral_limit(rng, x):
    limit = cp.sigma_max(_matrix(rng, x, (3, 3))) <= 2
    return cp.sum_squares(x(b=2 * rng.normal(size=N))), [limit]


@base("infeasible")
def contradictory_rows(rng, x):
    """The rows add up to 0 ≤ −0.6. The box keeps rounding from making a far point feasible."""
    A = rng.normal(size=(3, N))
    return x(rng.normal(size=N)), [x(A - A.mean(axis=0), -0.2) <= 0, *x.within(-9, 9)]


@base("infeasible")
def missed_deadline(rng, x):
    order = x(np.diff(np.eye(N), axis=0), rng.uniform(0.55, 0.7, N - 1)) >= 0
    return cp.sum_squares(x()), [order, *x.within(-1, 1)]


@base("infeasible")
def inconsistent_equations(rng, x):
    A = rng.normal(size=(8, N))
    unreached = np.linalg.svd(A)[0][:, -1]
    return cp.norm1(x()), [x(A, A @ rng.normal(size=N) + unreached) == 0]


@base("infeasible")
def plane_past_a_ball(rng, x):
    a = rng.normal(size=N)
    rules = [cp.norm(x()) <= 1, x(a / np.linalg.norm(a), 1.3) == 0]
    return cp.sum_squares(x(*_data(rng))), rules


@base("infeasible")
def utility_out_of_reach(rng, x):
    """Within this budget, the mean of the logarithms is at most 0."""
    return x(rng.normal(size=N)), [cp.sum(cp.log(x())) >= 1, x(np.ones(N), N) <= 0]


@base("infeasible")
def balls_apart(rng, x):
    centre = rng.normal(size=N)
    far = cp.pnorm(x(b=3 * centre / np.linalg.norm(centre, 3)), 3)
    return cp.sum_squares(x()), [cp.pnorm(x(), 3) <= 1, far <= 1]


def _rows_along(rng, direction, rows):
    """Rows whose products with the direction lie between 0.3 and 1."""
    A, d = rng.normal(size=(rows, N)), direction / np.linalg.norm(direction)
    return A + np.outer(rng.uniform(0.3, 1, rows) - A @ d, d)


@base("unbounded")
def open_polyhedron(rng, x):
    A = _rows_along(rng, rng.normal(size=N), 9)
    return -x(A[0]), [x(A[1:], -1) >= 0]


@base("unbounded")
def flat_valley(rng, x):
    A, b = _data(rng, N - 1)
    return cp.sum_squares(x(A, b)) + x(np.linalg.svd(A)[2][-1] + A[0]), []


@base("unbounded")
def weak_penalty(rng, x):
    gains = rng.permutation(np.r_[1.3, rng.uniform(-0.8, 0.8, N - 1)])
    return cp.norm1(x()) - x(gains), x.within(-1)


@base("unbounded")
def separable_classes(rng, x):
    """The infimum is 0, and is never reached."""
    return cp.sum(cp.logistic(-x(_rows_along(rng, rng.normal(size=N), 12)))), []


@base("unbounded")
def open_cone(rng, x):
    A = np.linalg.qr(rng.normal(size=(N, N)))[0]
    return x(A[1] / 2 - A[0]), [cp.norm(x(A[1:])) <= x(A[0], -1)]


@base("unbounded")
def utility_without_a_budget(rng, x):
    return -rng.uniform(1, 2, N) @ cp.sqrt(x(b=-1.0)), [x(np.eye(N)[1:], 2) <= 0]
