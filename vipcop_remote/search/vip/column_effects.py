"""The column part of the VIP regression: each column's effect on the metric, with a standard error.

Within one round, the contexts share their queries, and the score of context t on query j is

    score[t, j] = base[j] + sum over the columns c in context t of effect[j, c] + noise

Only contrasts between a round's contexts are used, so `base` drops out. The effect has two parts.

1. `response * alignment[j, c]`. The alignment says how far column c alone would pull the answer
   for query j in the direction that raises its score (see `column_bins`). The response says how
   far the model follows such pulls. Every query of every call measures it, so one round settles it.
2. What is left, summed over the queries, is `features[c] @ coefficients + own[c]`. The features are
   being there at all, the column's relevance, and the prior. The coefficients and the own terms
   have normal priors, so this is a Gaussian process over the contrasts. It is solved in the dual,
   at a cost that follows the number of calls and not that of columns. The variances of the own
   terms and of the noise are chosen by marginal likelihood.
"""

from collections import deque
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import cho_solve, cholesky, helmert, solve_triangular
from scipy.special import softmax

from vipcop_remote.core.context import Floats, Ints
from vipcop_remote.data.problem import Problem
from vipcop_remote.search.labels import Labelling
from vipcop_remote.search.sampling import ranks, top
from vipcop_remote.search.vip.column_bins import ColumnBins

MOST_CONTRASTS = 1000  # bounds the cost of a solve; the oldest, and so the stalest, are dropped
TUNING_CONTRASTS = 128  # the latest ones choose the two variances
MOST_WATCHED = 500  # the most relevant columns are aligned in every round, even if no context holds them
MOST_CELLS = 4_000_000  # queries times columns in one round's alignments
OWN_SHARES = np.geomspace(0.01, 3, 6)  # the own terms' variance, as a share of what was seen
NOISE_FACTORS = np.geomspace(0.5, 128, 5)  # the noise, in units of that from sampling the queries
NOISE_FLOOR = 0.01  # of the contrasts' variance, since effects never add up exactly
CHANCE_SPREADS = 5  # luck has a long upper tail, so an alignment this far out is still halved
TINY = 1e-30


class _Contrast(NamedTuple):
    """A weighted difference between the contexts of one round. The weights add up to 0."""

    columns: sparse.csr_matrix
    score: float
    alignment: float
    noise: float


class ColumnEffects:
    """Estimates every column's effect on the metric, online and with no fitted local model.

    An effect is what the metric gains by the column's being in a context like those seen so far.

    Args:
        problem: The table and its metric.
        rng: Draws the training rows that are summarised, where there are too many.

    Example:
        >>> from vipcop_remote.data.building import build_problem
        >>> rng = np.random.default_rng(0)
        >>> x = rng.normal(size=(200, 3))
        >>> effects = ColumnEffects(build_problem(x, x[:, 1] > 0), rng)
        >>> values, errors = effects.estimate()
        >>> int(values.argmax())
        1
    """

    def __init__(self, problem: Problem, rng: np.random.Generator) -> None:
        self._problem = problem
        self._labelling = Labelling(problem)
        self._bins = ColumnBins(problem, rng)
        # Far below any real difference, this only orders columns that would tie.
        self._tie_breaks = -1e-6 * ranks(self._bins.relevance) / len(problem.usable)
        self._watched = top(self._bins.relevance, MOST_WATCHED)
        self._prior = np.zeros(len(problem.usable))
        self._prior_mean: Floats | None = None
        self._contrasts: deque[_Contrast] = deque(maxlen=MOST_CONTRASTS)
        self._estimate: tuple[Floats, Floats] | None = None

        # Sums over the rounds.
        self._rounds = 0
        self._alignments = np.zeros(len(self._watched))
        self._label_slope = 0.0
        self._reach = 0.0
        self._query_weights = np.zeros(len(problem.y), np.float32)
        self._response_products = 0.0
        self._response_squares = 0.0

    def use_prior(self, values: Floats, in_metric_units: bool = False) -> None:
        """Take a score for each column as one more shared term. It replaces any earlier one.

        Args:
            values: One for each column of the problem. More is better, and NaN means unknown.
            in_metric_units: Whether they are guesses at the effects themselves. They are then
                the estimate until contrasts say otherwise.
        """
        values = np.nan_to_num(np.asarray(values, float)[self._problem.usable], posinf=0, neginf=0)
        self._prior = values - np.median(values)
        self._prior_mean = values if in_metric_units else None
        self._estimate = None

    def update(self, columns: list[Ints], queries: Ints, scores: Floats, slopes: Floats, usual: Floats) -> None:
        """Learn from one round.

        Args:
            columns: Each context's columns, as positions in the problem.
            queries: The rows that all of them were asked about.
            scores: Each query's part of the metric, contexts by queries.
            slopes: How each query's score rises with its answer, queries by label columns.
            usual: The round's mean answer, in the same shape.
        """
        if not len(columns) or not len(queries):
            return
        usable = self._problem.usable
        members = np.array([np.isin(usable, each) for each in columns])
        varied = members.any(0) & ~members.all(0)
        watched = np.union1d(self._watched, np.flatnonzero(varied))
        step = 1 + len(queries) * len(watched) // MOST_CELLS
        alignments = self._bins.alignments(queries[::step], slopes[::step], watched)
        totals = np.zeros(len(usable))
        totals[watched] = alignments.sum(0, dtype=float) * len(queries) / len(alignments)
        self._count_round(queries, slopes, usual, sum(map(len, columns)) / len(columns))
        self._alignments += totals[self._watched]
        self._query_weights[queries[::step]] += np.linalg.norm(slopes[::step], axis=1)
        self._estimate = None

        if not varied.any():
            return
        weights = helmert(len(columns))
        differences = (weights @ members) * varied
        observed = weights @ scores
        expected = differences[:, watched] @ alignments.T
        self._response_products += float((expected * observed[:, ::step]).sum())
        self._response_squares += float((expected**2).sum())

        noise = len(queries) * float(observed.var(1).mean())
        for difference, score in zip(differences, observed.sum(1), strict=True):
            self._contrasts.append(_Contrast(sparse.csr_matrix(difference), score, difference @ totals, noise))

    def estimate(self) -> tuple[Floats, Floats]:
        """The effects so far.

        Returns:
            For every column of the problem, its effect in the metric's units, where more is
            better, and a standard error. A column that is not usable has 0 and NaN.
        """
        if self._estimate is None:
            guess = self._response() * self._expected_alignments()
            if self._prior_mean is not None:
                guess = self._prior_mean
            if any(contrast.score for contrast in self._contrasts):
                self._estimate = self._posterior(guess)
            else:
                # Each column may have a typical share in what all of them do to the answers.
                share = self._reach / self._rounds if self._rounds else 1.0
                self._estimate = guess, np.hypot(guess, share) + TINY

        values = np.zeros(len(self._problem.columns))
        errors = np.full(len(values), np.nan)
        values[self._problem.usable] = self._estimate[0] + self._tie_breaks * self._estimate[1]
        errors[self._problem.usable] = self._estimate[1]
        return values, errors

    def _count_round(self, queries: Ints, slopes: Floats, usual: Floats, width: float) -> None:
        bins = self._bins
        deviations = self._labelling.of(queries) - bins.mean_label
        self._rounds += 1
        self._label_slope += abs((slopes * deviations).sum()) / (bins.label_variance + TINY)
        self._reach += np.abs((slopes * (usual - bins.mean_label)).sum(1)).sum() / width

    def _response(self) -> float:
        """How far the model's answer follows one column's pull."""
        if self._response_squares > 0:
            return max(0.0, self._response_products / self._response_squares)
        # Columns that together explain more than all of the variance must share the credit.
        explained = np.maximum(self._bins.relevance, 0).sum() / (self._bins.label_variance + TINY)
        return 1 / (1 + explained)

    def _expected_alignments(self) -> Floats:
        """Each column's alignment on new queries.

        A few queries give a noisy mean, so it is pooled with what the training rows would give
        if their slopes pointed straight at their labels. Each side counts by its rows.
        """
        if not self._rounds:
            return self._bins.relevance
        pooled = self._label_slope * self._bins.relevance
        weights = self._query_weights[self._query_weights > 0].astype(float)
        effective_queries = weights.sum() ** 2 / (weights @ weights + TINY)
        share = effective_queries / (effective_queries + len(self._bins.rows))
        pooled[self._watched] += share * (self._alignments - pooled[self._watched])
        return _shrunk(pooled / self._rounds)

    def _posterior(self, guess: Floats) -> tuple[Floats, Floats]:
        """Correct the guess by what the contrasts' total scores leave unexplained."""
        design = sparse.vstack([each.columns for each in self._contrasts], "csc")
        scores = np.array([each.score for each in self._contrasts])
        if self._prior_mean is None:
            residuals = scores - self._response() * np.array([each.alignment for each in self._contrasts])
        else:
            residuals = scores - design @ guess
        unit = np.sqrt(max(np.mean(scores**2), np.mean(residuals**2)))
        residuals = residuals / unit
        noise = np.array([each.noise for each in self._contrasts]) / unit**2 + NOISE_FLOOR

        # Scaled so that each shared term alone, or the own terms, could explain the contrasts.
        exposure = np.asarray(design.power(2).mean(0)).ravel()
        features = np.column_stack([np.ones(len(guess)), self._bins.relevance, self._prior])
        # A feature's largest value counts too, or a slope among weak columns would swamp strong ones.
        features /= np.sqrt(exposure @ features**2 + (features**2).max(0)) + TINY
        own = np.linalg.norm(features, axis=1)  # a column that stands out may be further off
        own /= exposure @ own

        shared = design @ features
        own_gram = (design.multiply(own) @ design.T).toarray()
        own_share, noise_factor = _choose_variances(shared @ shared.T, own_gram, noise, residuals)
        own *= own_share
        covariance = shared @ shared.T + own_share * own_gram + np.diag(noise_factor * noise)
        root = cholesky(covariance, lower=True)
        dual = cho_solve((root, True), residuals)
        means = features @ (shared.T @ dual) + own * (design.T @ dual)

        # A column that no contrast has touched learns only through the shared terms.
        whitened = solve_triangular(root, shared, lower=True)
        explained = ((features @ (whitened.T @ whitened)) * features).sum(1)
        touched = np.flatnonzero(exposure)
        links = shared @ features[touched].T + design[:, touched].toarray() * own[touched]
        explained[touched] = (solve_triangular(root, links, lower=True) ** 2).sum(0)
        variances = np.maximum((features**2).sum(1) + own - explained, TINY)
        return guess + unit * means, unit * np.sqrt(variances)


def _shrunk(alignments: Floats) -> Floats:
    """Move those that chance could explain towards 0, in the same order.

    Among hundreds of useless columns some line up by luck, and would hide that they only dilute.
    The negative alignments show how large luck is.
    """
    negative = alignments[alignments < 0]
    chance = CHANCE_SPREADS**2 * (negative @ negative) / max(1, len(negative))
    return alignments**3 / (alignments**2 + chance + np.finfo(float).tiny)


def _choose_variances(shared_gram: Floats, own_gram: Floats, noise: Floats, residuals: Floats) -> tuple[float, float]:
    """The own terms' share and the noise's factor: their posterior means over a grid."""
    latest = slice(-TUNING_CONTRASTS, None)
    grid = np.array([(share, factor) for share in OWN_SHARES for factor in NOISE_FACTORS])
    log_likelihoods = []
    for share, factor in grid:
        covariance = shared_gram[latest, latest] + share * own_gram[latest, latest]
        root = cholesky(covariance + np.diag(factor * noise[latest]), lower=True)
        whitened = solve_triangular(root, residuals[latest], lower=True)
        log_likelihoods.append(-whitened @ whitened / 2 - np.log(root.diagonal()).sum())
    own_share, noise_factor = softmax(log_likelihoods) @ grid
    return own_share, noise_factor
