"""L2 logistic regression along a path of C, by Newton's method with conjugate gradients.

It minimises what scikit-learn's does. It is written out because a warm start there may return the neighbouring model
after no iteration at all, and its sparse solvers have no preconditioner, without which weak penalties converge slowly.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import LinearOperator, cg
from scipy.special import expit

from ..kernels.products import Matrix
from .fitting import Data, Weights, log_loss

TOLERANCE = 1e-7  # a fit ends with the step that lowers the objective by less than this, per row
ROUGH = 1e-3  # or by less than this share of it, if the fit is then out of the running
MARGIN = 1.02  # times the least validation loss so far: above that, a fit is out of the running
MAX_STEPS = 200


def predict(weights: Weights, x: Any) -> np.ndarray:
    return np.asarray(x @ weights["coefficients"] + weights["intercept"])


class Estimate(NamedTuple):
    """A fit, or the difference between two."""

    w: np.ndarray
    b: np.ndarray  # (1,)
    logits: np.ndarray

    def plus(self, size: float, other: "Estimate") -> "Estimate":
        return Estimate(*(mine + size * theirs for mine, theirs in zip(self, other, strict=True)))


def regress(x: Any, y: np.ndarray, c: float) -> Weights:
    return next(path(x, y, [c]))[0]


def path(
    x: Any, y: np.ndarray, strengths: Sequence[float], validation: Data | None = None
) -> Iterator[tuple[Weights, float]]:
    """The fit for each C in turn, and its validation loss. `x` is dense, or sparse and binary.

    With `validation`, a fit that is far behind an earlier one stops at three digits: weak penalties are the slowest.
    """
    solver, least = _Solver(x, y), np.inf
    held_out = validation and validation[0].astype(np.float64)  # once, rather than in every product
    odds = np.log([y.mean() / (1 - y.mean())])
    fit = last = Estimate(np.zeros(x.shape[1]), odds, odds.repeat(len(y)))
    for c in strengths:
        fit, last = solver.extend(fit, fit.plus(-1, last), c), fit
        for _ in range(MAX_STEPS):
            fit, before, after = solver.step(fit, c)
            if before - after < max(TOLERANCE, ROUGH * after):
                weights = {"coefficients": fit.w, "intercept": fit.b}
                loss = log_loss(predict(weights, held_out), validation[1]) if validation else 0
                if before - after < TOLERANCE or loss > MARGIN * least:
                    break
        else:
            raise FloatingPointError(f"C = {c:g} did not converge in {MAX_STEPS} steps")
        least = min(least, loss)
        yield weights, loss


class _Solver:
    def __init__(self, x: Any, y: np.ndarray) -> None:
        self.x, self.matrix, self.y = x, Matrix(x), y
        self.gram: np.ndarray | None = None  # of dense features: an earlier Hessian, for a curvature that sums to 1
        self.products = 0  # with the Hessian, in the last step

    def objective(self, fit: Estimate, c: float) -> float:
        return log_loss(fit.logits, self.y) + float(fit.w @ fit.w) / (2 * c * len(self.y))

    def extend(self, fit: Estimate, trend: Estimate, c: float) -> Estimate:
        """The best start on the line through the last two fits."""
        from scipy.optimize import minimize_scalar  # slow to import, and every command loads this module

        size = minimize_scalar(lambda s: self.objective(fit.plus(s, trend), c), bounds=(0, 10), options={"xatol": 0.03})
        w, b, _ = fit.plus(size.x, trend)
        return Estimate(w, b, self.matrix.times(w) + b)  # afresh, or rounding would grow along the path

    def step(self, fit: Estimate, c: float) -> tuple[Estimate, float, float]:
        """The next fit, and the objective before and after."""
        p, matrix = expit(fit.logits), self.matrix
        residual, curvature = p - self.y, p * expit(-fit.logits) + 1e-300
        # The intercept is eliminated by centring the columns, which also removes the Hessian's largest eigenvalue.
        mean = matrix.sums(curvature) / curvature.sum()
        gradient = matrix.sums(residual) + fit.w / c - mean * residual.sum()

        def hessian(v: np.ndarray) -> np.ndarray:
            self.products += 1
            return np.asarray(matrix.both(curvature, v, mean @ v) + v / c)

        linear = partial(LinearOperator, (matrix.width, matrix.width), dtype=float)
        precondition, self.products = linear(self._preconditioner(curvature, mean, c)), 0
        w, _ = cg(linear(hessian), -gradient, rtol=0.25, maxiter=250, M=precondition)
        b = np.array([-residual.sum() / curvature.sum() - mean @ w])

        step, before, size = Estimate(w, b, matrix.times(w) + b), self.objective(fit, c), 1.0
        while (after := self.objective(fit.plus(size, step), c)) > before and size > 1e-9:
            size /= 2
        return fit.plus(size, step), before, after

    def _preconditioner(self, curvature: np.ndarray, mean: np.ndarray, c: float) -> Callable[[np.ndarray], np.ndarray]:
        if sparse.issparse(self.x):
            # Most eigenvalues are the penalty's, and equal. Dividing by the whole diagonal would spread them out.
            root = np.sqrt(curvature.sum() * np.abs(mean * (1 - mean)) + 1 / c)
            return lambda v: v / root
        if self.gram is None or self.products > 8:  # a new one costs about thirty products
            scaled = np.subtract(self.x, mean, dtype=np.float32)
            scaled *= np.sqrt(curvature / curvature.sum(), dtype=np.float32)[:, None]
            self.gram = (scaled.T @ scaled).astype(np.float64)
        hessian = curvature.sum() * self.gram
        # The margin covers float32's rounding where columns are collinear.
        np.fill_diagonal(hessian, hessian.diagonal() * (1 + 1e-4) + 1 / c)
        return partial(linalg.cho_solve, linalg.cho_factor(hessian, check_finite=False), check_finite=False)
