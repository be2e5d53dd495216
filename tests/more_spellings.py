"""Everyday problems of statistics, finance and engineering, as their users write them."""

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

SPELLINGS = {}


def spelling(build):
    """Enter a function of (X, y, w) that returns an objective and its constraints."""

    def problem():
        rng = np.random.default_rng(7)
        X = rng.normal(size=(40, 4))
        y = X @ [1.0, -0.5, 0.0, 0.3] + 0.5 * rng.normal(size=40)
        objective, *constraints = build(X, y, cp.Variable(4))
        return cp.Problem(objective, constraints)

    SPELLINGS[build.__name__] = problem
    return build


@spelling
def poisson_regression(X, y, w):
    counts, eta = np.round(np.exp(y / 2)), X @ w + cp.Variable()
    return [cp.Maximize(cp.mean(cp.multiply(counts, eta) - cp.exp(eta)) - 0.01 * cp.norm1(w))]


@spelling
def absolute_deviations_by_epigraph(X, y, w):
    u, r = cp.Variable(40), X @ w - y
    return cp.Minimize(np.ones(40) @ u), -u <= r, r <= u


@spelling
def tube_with_two_slacks(X, y, w):
    over, under, f = cp.Variable(40, nonneg=True), cp.Variable(40, nonneg=True), X @ w
    cost = cp.sum_squares(w) / 2 + cp.sum(over + under)
    return cp.Minimize(cost), y - f <= 0.1 + over, f - y <= 0.1 + under


@spelling
def tube_with_one_slack(X, y, w):
    u = cp.Variable(40)
    return cp.Minimize(cp.square(cp.norm(w)) + cp.sum(u)), cp.abs(X @ w - y) <= 0.1 + u, u >= 0


@spelling
def squared_slack_svm(X, y, w):
    u, margins = cp.Variable(40), np.diag(np.sign(y)) @ (X @ w + cp.Variable())
    return cp.Minimize(cp.sum(cp.square(w)) + cp.sum(u**2)), margins >= 1 - u, u >= 0


@spelling
def two_pinballs(X, y, w):
    r, s = y - X @ w, y - X @ w - cp.Variable()
    return [cp.Minimize(cp.sum(cp.scalene(r, 0.3, 0.7)) + cp.sum(0.5 * cp.abs(s) + 0.4 * s))]


@spelling
def fused_lasso(X, y, w):
    return [cp.Minimize(cp.sum(cp.power(cp.abs(X @ w - y), 2)) + cp.norm1(w) + 3 * cp.tv(w))]


@spelling
def image_denoising(X, y, w):
    noisy, image = 0.2 * X.reshape(10, 16) + (np.arange(16) > 7), cp.Variable((10, 16))
    return [cp.Minimize(cp.sum_squares(image - noisy) + 0.3 * cp.tv(image))]


@spelling
def isotonic_regression(X, y, w):
    fit = cp.Variable(40)
    return cp.Minimize(cp.norm(fit - y[np.argsort(X[:, 0])])), cp.diff(fit) >= 0


@spelling
def mean_variance(X, y, w):
    gain = (0.1 + X / 5) @ w
    return cp.Maximize(cp.mean(gain) - cp.var(gain) - 0.1 * cp.std(gain)), cp.sum(w) == 1, w >= 0


@spelling
def conditional_value_at_risk(X, y, w):
    level = cp.Variable()
    risk = level + cp.sum(cp.pos(-X @ w - level)) / (0.1 * 40)
    return cp.Minimize(risk), cp.vdot(np.ones(4), w) == 1, w >= 0


@spelling
def deconvolution(X, y, w):
    spikes = cp.Variable(38, nonneg=True)
    blurred = cp.convolve(np.array([0.2, 1, 0.4]), spikes)
    return [cp.Minimize(cp.quad_over_lin(blurred - y, 2) + 0.1 * cp.sum(spikes))]


@spelling
def battery(X, y, w):
    flow = cp.Variable(40)
    cost = y @ flow + 0.1 * cp.sum_squares(flow)
    return cp.Minimize(cost), cp.cumsum(flow) >= 0, cp.cumsum(flow) <= 3, cp.abs(flow) <= 1


@spelling
def block_means(X, y, w):
    means = cp.Variable((8, 2))
    return [cp.Minimize(cp.sum(cp.huber(cp.kron(means, np.ones((5, 2))) - X)))]


@spelling
def square_root_lasso_by_epigraph(X, y, w):
    t = cp.Variable(nonneg=True)
    return cp.Minimize(t + 0.5 * cp.norm1(w)), cp.norm(X @ w - y) <= t


@spelling
def facility_location(X, y, w):
    distances = cp.Variable(40)
    cones = [cp.SOC(distances[i], w - X[i]) for i in range(40)]
    return cp.Minimize(np.abs(y) @ distances), *cones


@spelling
def trust_region(X, y, w):
    return cp.Minimize(cp.sum_squares(X @ w - y)), cp.SOC(cp.Constant(0.5), w)


@spelling
def logistic_by_epigraph(X, y, w):
    losses = cp.Variable(40)
    bound = losses >= cp.logistic(-cp.multiply(np.sign(y), X @ w))
    return cp.Minimize(cp.mean(losses)), bound, cp.sum(w**2) <= 2


@spelling
def tiered_tariff(X, y, w):
    r = X @ w - y
    return [cp.Minimize(cp.sum(cp.maximum(-2 * r, 0.5 * r, r - 0.1, 3 * r - 1.5)))]


@spelling
def multiclass_hinge(X, y, w):
    W, u, labels = cp.Variable((4, 3)), cp.Variable(40), np.digitize(y, [-0.5, 0.5])
    margins = [
        X[i] @ (W[:, labels[i]] - W[:, k]) >= (k != labels[i]) - u[i]
        for i in range(40)
        for k in range(3)
    ]
    return cp.Minimize(cp.sum_squares(W) / 2 + cp.sum(u)), *margins


@spelling
def scalar_variables_in_a_loop(X, y, w):
    betas = [cp.Variable() for _ in range(4)]
    scores = [sum(x * beta for x, beta in zip(row, betas, strict=True)) for row in X]
    loss = sum(cp.logistic(s) - float(t > 0) * s for s, t in zip(scores, y, strict=True))
    return [cp.Minimize(loss + sum(beta**2 for beta in betas))]


@spelling
def row_sparse_regression(X, y, w):
    W = cp.Variable((4, 2))
    misfit = cp.norm(X @ W - np.column_stack([y, np.tanh(y)]), "fro") ** 2
    return [cp.Minimize(misfit + 5 * sum(cp.norm(W[i]) for i in range(4)))]


@spelling
def predictive_control(X, y, w):
    A, B, Q = np.array([[1, 0.1], [0, 1]]), np.array([[0], [0.1]]), np.array([[2, 0.5], [0.5, 1]])
    x, u = cp.Variable((2, 21)), cp.Variable((1, 20))
    cost = sum(cp.quad_form(x[:, t + 1], Q) + 0.1 * cp.sum_squares(u[:, t]) for t in range(20))
    steps = [x[:, t + 1] == A @ x[:, t] + B @ u[:, t] for t in range(20)]
    return cp.Minimize(cost), x[:, 0] == [1, 0], cp.norm(u[0], "inf") <= 1, *steps


@spelling
def graph_smoothing(X, y, w):
    level, steps = cp.Variable(400), sp.diags_array([1.0, -1.0], offsets=[0, 1], shape=(399, 400))
    roughness = cp.quad_form(level, steps.T @ steps + 0.1 * sp.eye_array(400), assume_PSD=True)
    return [cp.Minimize(cp.sum_squares(level[::10] - y) + roughness)]
