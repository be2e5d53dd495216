"""Random DCP problems that are feasible at a known point, for testing the reader."""

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

SHAPES = [(), (), (1,), (2,), (3,), (3,), (4,), (1, 1), (3, 1), (1, 2), (2, 3), (3, 3), (2, 1, 3)]


class Trees:
    """Grows expressions of a given shape. Every variable holds its value at the feasible point."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.variables, self.grown = [], []

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def call(self, *options):
        return self.pick(*options)()

    def shape(self):
        return self.pick(*SHAPES)

    def numbers(self, shape):
        exact = self.rng.integers(-2, 3, shape).astype(float)
        return np.asarray(self.pick(exact, self.rng.normal(size=shape).round(2)))

    def constant(self, shape, nonneg=False):
        value = np.abs(self.numbers(shape)) if nonneg else self.numbers(shape)
        kind = self.rng.integers(8)
        if kind == 0:
            return cp.Parameter(shape, value=value, nonneg=nonneg)
        return cp.Constant(sp.csr_array(value) if kind == 1 and len(shape) == 2 else value)

    def narrower(self, shape):
        """A shape that broadcasts to this one."""
        return self.pick(shape, shape, (), shape[1:], tuple(self.pick(1, n) for n in shape))

    def variable(self, shape):
        known = [v for v in self.variables if v.shape == shape]
        if known and self.rng.random() < 0.8:
            return self.pick(*known)
        at = self.rng.normal(size=shape)
        at, attributes = self.pick(
            *[(at, {})] * 8,
            (np.abs(at), {"nonneg": True}),
            (-np.abs(at), {"nonpos": True}),
            (at, {"bounds": [at - 1, self.pick(at + 0.5, None, np.inf)]}),
        )
        self.variables.append(cp.Variable(shape, value=at, **attributes))
        return self.variables[-1]

    def reduced(self, atom, grow, shape):
        """An atom that reduces axes, with a result of this shape."""
        if not shape and self.rng.random() < 0.7:
            return atom(grow(self.shape()))
        if 1 in shape and self.rng.random() < 0.5:
            axis = shape.index(1)
            return atom(grow((*shape[:axis], 3, *shape[axis + 1 :])), axis=axis, keepdims=True)
        axis, length = int(self.rng.integers(len(shape) + 1)), self.pick(1, 2, 3)
        inner = grow((*shape[:axis], length, *shape[axis:]))
        return atom(inner, axis=self.pick(axis, axis - len(shape) - 1))

    def fitted(self, e, shape):
        """Some entries of e, in this shape."""
        if e.shape == shape:
            return e
        size, flat = int(np.prod(shape)), cp.vec(e, order=self.pick("F", "C"))
        flat = flat if e.size == size else flat[self.rng.integers(e.size, size=size)]
        return cp.reshape(flat, shape, order=self.pick("F", "C"))

    def moved(self, grow, shape, nonneg):
        """A linear function of grown expressions, increasing if `nonneg`."""
        k, other = self.pick(1, 2, 3), self.shape()

        def constant(shape):
            return self.constant(shape, nonneg)

        e = self.call(
            lambda: grow(shape) + grow(self.narrower(shape)),
            lambda: grow(self.narrower(shape)) + self.constant(shape),
            lambda: sum(grow(shape) for _ in range(self.pick(2, 3))),
            lambda: cp.multiply(constant(self.narrower(shape)), grow(shape)),
            lambda: cp.multiply(grow(self.narrower(shape)), constant(shape)),
            lambda: grow(shape) / (np.abs(self.numbers(self.narrower(shape))) + 0.5),
            lambda: constant((*shape[:1], k)) @ grow((k, *shape[1:2])),
            lambda: constant((*shape[:1], k)) @ grow((k, *shape[1:2])),
            lambda: grow((*shape[:1], k)) @ constant((k, *shape[1:2])),
            lambda: constant((k,)) @ grow((k, *shape[:1])),
            lambda: grow(shape[::-1]).T,
            lambda: grow((*shape, k))[..., self.pick(0, -1)],
            lambda: grow((4, *shape[1:]))[self.pick(slice(1, None), slice(None, None, -2))],
            lambda: grow(other)[self.rng.random(other) < 0.7],
            lambda: self.reduced(self.pick(cp.sum, cp.mean), grow, shape),
            lambda: self.pick(cp.hstack, cp.vstack)([grow(other) for _ in range(k)]),
            lambda: cp.concatenate([grow(other), self.constant(other)], axis=self.pick(0, None)),
            lambda: cp.hstack([grow((2,)), grow((3,))[1:1], grow(())]),
            lambda: cp.broadcast_to(grow(self.narrower(shape)), shape),
            lambda: cp.diag(grow(self.pick((3,), (3, 3))), k=self.pick(0, 1, -1)),
            lambda: self.pick(cp.trace, cp.upper_tri)(grow((3, 3))),
            lambda: cp.trace(constant((2, 3)) @ grow((3, 2))),
            lambda: cp.cumsum(grow(other or (2,)), axis=self.pick(0, -1, None)),
            lambda: cp.vdot(constant(other), grow(other)),
            lambda: cp.kron(*[constant((2, k)), grow((k, 2))][:: self.pick(1, -1)]),
            lambda: cp.convolve(constant((k,)), grow((3,))),
            lambda: cp.outer(constant((k,)), grow((2,))),
            lambda: cp.transpose(grow((2, 1, 3)), axes=(2, 0, 1)),
            lambda: grow(other),
        )
        return self.fitted(e, shape)

    def affine(self, shape, depth=2):
        old = [e for e in self.grown if e.shape == shape]
        if old and self.rng.random() < 0.25:
            return self.pick(*old)
        if depth <= 0 or self.rng.random() < 0.2:
            return self.variable(shape)

        def grow(shape):
            return self.affine(shape, depth - 1)

        e = self.call(
            *[lambda: self.moved(grow, shape, nonneg=False)] * 6,
            lambda: grow(shape) - grow(self.narrower(shape)),
            lambda: self.fitted(cp.diff(grow((4,)), self.pick(1, 2)), shape),
        )
        self.grown.append(e)
        return e

    def convex(self, shape, depth=2):
        if depth > 0 and self.rng.random() < 0.5:
            return self.moved(lambda shape: self.convex(shape, depth - 1), shape, nonneg=True)
        r, root = self.affine(shape), self.numbers((3, self.pick(2, 3)))

        def inner(shape):
            return self.call(*[lambda: self.affine(shape)] * 3, lambda: cp.pos(self.affine(shape)))

        def line():
            return cp.multiply(self.numbers(self.narrower(shape)), r) + self.numbers(shape)

        def norm(e, **axes):
            return cp.pnorm(e, 2, **axes)

        e = self.call(
            lambda: r,
            lambda: self.pick(cp.abs, cp.square, cp.pos, cp.neg, cp.logistic)(r),
            lambda: self.pick(cp.abs, cp.square, cp.huber)(inner(shape)),
            lambda: cp.huber(r, self.pick(0, 0.3, 2)),
            lambda: cp.exp(r / 4),
            lambda: self.pick(cp.logistic(r), cp.abs(r), cp.pos(line())) + line(),
            lambda: cp.scalene(r, 0.3, self.pick(0, 2)),
            lambda: cp.maximum(*(line() for _ in range(self.pick(2, 3, 5)))),
            lambda: cp.maximum(self.convex(shape, depth - 1), self.affine(self.narrower(shape))),
            lambda: -cp.minimum(r, self.constant(self.narrower(shape))),
            lambda: cp.power(cp.pos(cp.abs(r) - self.pick(0.5, 0, -0.5)), self.pick(1, 2)),
            lambda: cp.power(cp.abs(r), self.pick(1, 2, 2, 3)),
            lambda: self.reduced(self.pick(cp.norm1, cp.sum_squares, norm), inner, shape),
            lambda: self.reduced(norm, self.affine, shape) ** self.pick(1, 2),
            lambda: self.reduced(cp.log_sum_exp, self.affine, shape),
            lambda: self.reduced(self.pick(cp.max, cp.norm_inf), inner, shape),
            lambda: cp.quad_over_lin(inner(self.shape()), 2.5),
            lambda: cp.quad_form(self.affine((3,)), root @ root.T),
            lambda: -cp.quad_form(self.affine((3,)), -root @ root.T),
            lambda: self.pick(cp.var, cp.std, cp.tv)(self.affine(self.pick((4,), (3, 3)))),
            lambda: sum(cp.abs(self.affine((4,)))[i % 4] for i in range(self.pick(2, 20))),
            lambda: sum(self.convex((), 0) for _ in range(4)) if depth > 0 else r,
            lambda: cp.norm(self.affine((3, self.pick(1, 2))), self.pick(2, "fro", 1)),
        )
        return self.fitted(e, shape)

    def constraints(self):
        """Some constraints that hold at the point, and what they add to the objective."""
        shape, kind = self.shape(), self.rng.integers(9)
        r, room = self.affine(shape), self.rng.uniform(0.05, 1, shape)
        at, price = dense(r.value), self.rng.uniform(0.5, 2, shape)
        if kind == 0:
            return [self.pick(r == at, cp.Constant(at) == r, cp.Zero(r - at))], 0
        if kind == 1:
            limit = np.where(self.rng.random(shape) < 0.2, np.inf, at + room)
            return [self.pick(r <= limit, r >= at.min() - 0.1, cp.NonNeg(at + room - r))], 0
        if kind == 2:
            e = self.affine((4,))
            return [e[i % 4] <= dense(e.value)[i % 4] + 1 / (1 + i) for i in range(20)], 0
        if kind == 3:
            u = cp.Variable(shape, value=at)
            return [2 * u == 2 * r], cp.sum(self.pick(cp.abs, cp.square, cp.logistic)(u) + u)
        if kind in (4, 5):
            u = cp.Variable(shape, value=np.abs(at) + 1)
            other = self.pick([u >= 0], [-u <= r], [], [u >= 0, 2 * u >= -r], [u <= u.value + 1])
            cost = cp.sum(cp.multiply(price, self.pick(u, u, cp.square(u), cp.abs(u))))
            return [r <= u, *other], cost
        e = self.convex(self.pick((), shape), 1)
        if kind == 6:
            return [e <= dense(e.value) + 0.3], 0
        t = cp.Variable(e.shape, value=dense(e.value) + 1)
        if kind == 7:
            rest = self.pick([], [], [t >= -1 - np.abs(t.value)])
            return [self.pick(e <= t, e - t <= 0, 2 * t >= 2 * e - 1), *rest], 1.5 * cp.sum(t)
        e, axis = self.affine(self.pick((3,), (2, 3))), self.pick(0, 1)
        axis = axis if e.ndim == 2 else 0
        level = np.linalg.norm(dense(e.value), axis=axis) + 0.2
        t = self.pick(cp.Variable(level.shape, value=level), cp.Constant(level))
        return [cp.SOC(t, e, axis=axis)], self.pick(cp.sum, cp.sum, cp.sum_squares)(t)

    def problem(self, bounded):
        cost, constraints = self.convex(()), []
        for _ in range(self.pick(0, 0, 1, 1, 2)):
            more, price = self.constraints()
            cost, constraints = cost + price, constraints + more
        if bounded:
            cost += sum(cp.sum_squares(v - self.numbers(v.shape)) for v in self.variables)
        return cp.Problem(self.pick(cp.Minimize(cost), cp.Maximize(-cost)), constraints)


def dense(value):
    return value.toarray() if sp.issparse(value) else np.asarray(value, float)


def random_problem(seed, bounded=False):
    """A problem for this seed. Trees that cvxpy cannot build or evaluate are drawn again."""
    trees = Trees(seed)
    while True:
        trees.variables, trees.grown = [], []
        try:
            problem = trees.problem(bounded)
            holds = all(np.max(c.violation()) < 1e-9 for c in problem.constraints)
            if holds and problem.is_dcp() and np.isfinite(problem.objective.value):
                return problem
        except ValueError, TypeError, IndexError, NotImplementedError, AttributeError:
            continue
