"""What a local forest knows about the training rows, at no cost in model calls."""

import numpy as np

from vipcop_remote.core.context import Floats, Ints
from vipcop_remote.data.problem import Problem
from vipcop_remote.data.splitting import lateness
from vipcop_remote.search.booster import Booster
from vipcop_remote.search.labels import MOST_ANSWER_CELLS, Labelling, features
from vipcop_remote.search.settings import SETTINGS
from vipcop_remote.search.vip.neighbourhoods import Trees
from vipcop_remote.search.vip.pool import CandidatePool
from vipcop_remote.strategies.guided.priors.density_ratio import density_ratio
from vipcop_remote.strategies.guided.priors.forest import Forest
from vipcop_remote.strategies.guided.priors.outliers import outlyingness
from vipcop_remote.strategies.guided.priors.teacher import boosted_answer, latest_rows, share_of_second, sharpened

MOST_PENALTY = 30  # a log weight; an earlier context's head start must still outweigh it
IMPORTANCE_CELLS = 40_000  # rows times columns, in measuring what each column is worth


class ForestPrior:
    """Judges each candidate's label, ranks some columns, and says which rows are neighbours.

    The forest learns from the original rows alone, since synthetic ones would only echo them. It
    sees every column of many categories target-encoded. Its beliefs are blended with the booster's.

    Attributes:
        rows: The candidates, and then the validation rows.
        columns: Those that the forest sees.
        column_importances: The forest's, for every column of the problem.
        label_quality: For every row of the problem, how likely its label is, from 0 to 1.
    """

    def __init__(
        self,
        problem: Problem,
        candidates: Ints,
        validation: Ints,
        columns: Ints,
        booster: Booster,
        rng: np.random.Generator,
    ) -> None:
        self.rows = np.concatenate([candidates, validation])
        self.columns = columns
        self.labelling = labelling = Labelling(problem)
        self.class_weights = labelling.class_weights(candidates)
        self._problem = problem
        self._candidate_count = len(candidates)
        # Zeros and ones are exact in half the memory.
        self._labels = labelling.of(self.rows).astype(np.float32 if labelling.classes else float)
        self._seed = int(rng.integers(2**31))

        original = candidates[candidates < problem.original_rows]
        self._original_count = len(original)
        x = features(problem, self.rows, problem.encoded(columns))
        self._forest = self._grow(x[: len(original)], original)
        self.column_importances = np.zeros(len(problem.columns))
        self.column_importances[columns] = self._forest.importances
        self._leaves = self._forest.leaves(x)
        votes, spread = self._forest.vote(self._leaves, out_of_bag=True)
        self._misfit = float(np.mean((votes - self._labels) ** 2)) + 1e-12

        self._weights = labelling.weights(self.rows, self.class_weights)
        self._belief = self._blend(votes, booster)
        best = self._belief.max(1) if labelling.classes else 1
        # The small additions keep every row possible.
        self._clean = np.log(self._agreement(self._belief, self._labels) / best + 1e-3)
        self._hard = np.log(1.02 - best if labelling.classes else spread + 0.01)
        stakes = np.minimum(self._forest.importances * len(columns), 1)
        self._outlyingness = outlyingness(x, self._weights, stakes, np.random.default_rng(self._seed))
        if problem.times is not None:
            self._favour_recent_rows(problem.times[candidates])
        if problem.validation_may_differ:
            self._favour_rows_like(x[len(candidates) :], x[: len(original)])

        self._quality_by_forest = self._judge_every_label(votes)
        self.label_quality = self._quality_by_forest.copy()
        self._agreement_sums = np.zeros(len(problem.y), np.float32)
        self._times_asked = np.zeros(len(problem.y), np.float32)

    def trees(self, size: int) -> Trees:
        """The forest as the neighbourhoods of `rows`, for a context of this size."""
        return self._forest.cut(self._leaves, size, self.class_weights)

    def pool(self, size: int) -> CandidatePool:
        """Every candidate, with what the forest says of it, for a context of this size."""
        position = np.arange(len(self.rows))
        is_candidate = position < self._candidate_count
        are_scarce = self._problem.groups is not None  # fair queries, so validation rows are drawn as fresh ones
        penalty = np.minimum(SETTINGS.outlier_penalty * self._outlyingness / size, MOST_PENALTY)
        return CandidatePool(
            rows=self.rows,
            strata=self._problem.strata[self.rows],
            weights=self._weights,
            clean=self._clean,
            hard=self._hard,
            target=self._target(size),
            favour=np.where(is_candidate, -penalty, -np.inf),
            askable=(position < self._original_count) | (~is_candidate & are_scarce),
        )

    def answer(self, rows: Ints) -> Floats:
        """The forest's answer for rows that it has not seen, in the form of labels."""
        return self._forest.answer(features(self._problem, rows, self._problem.encoded(self.columns)))

    def column_effects(self) -> Floats:
        """For every column of the problem, what the forest's metric loses when it is shuffled."""
        problem = self._problem
        effects = np.zeros(len(problem.columns))
        rng = np.random.default_rng(self._seed)
        cells = min(IMPORTANCE_CELLS, MOST_ANSWER_CELLS // (self.labelling.classes or 1))
        rows = rng.permutation(self.rows[self._candidate_count :])[: cells // len(self.columns) + 1]
        x = features(problem, rows, problem.encoded(self.columns))
        tables = np.repeat(x[None], len(self.columns) + 1, 0)
        for at in range(len(self.columns)):
            tables[at, :, at] = np.roll(x[:, at], 1)

        answers = np.split(self._forest.answer(np.concatenate(tables)), len(tables))
        weighted = (self.labelling.reweighed(answer, self.class_weights) for answer in answers)
        values = np.array([problem.measure(rows, self.labelling.plain(answer)) for answer in weighted], float)
        effects[self.columns] = np.nan_to_num(problem.metric.sign * (values[-1] - values[:-1]))
        return effects

    def update(self, rows: Ints, answer: Floats) -> None:
        """Take the model's answers about rows outside its context as a second opinion on their labels."""
        unweighted = self.labelling.reweighed(answer, 1 / self.class_weights)
        self._agreement_sums[rows] += self._agreement(unweighted, self.labelling.of(rows))
        self._times_asked[rows] += 1
        times = self._times_asked[rows]
        say = times / (times + 1) / 2  # the model's opinion counts for up to a half
        by_model = self._agreement_sums[rows] / times
        self.label_quality[rows] = (1 - say) * self._quality_by_forest[rows] + say * by_model

    def starting_values(self) -> Floats:
        """A log weight for every row: high for clean rows of the classes that the metric favours."""
        known = (np.log(self._weights) + self._clean)[: self._candidate_count]
        values = np.full(len(self._problem.y), known.min())
        values[self.rows[: self._candidate_count]] = known
        return values

    def _grow(self, x: np.ndarray, rows: Ints) -> Forest:
        problem = self._problem
        y = self._labels[: len(rows), 0] if problem.classes is None else problem.y[rows]
        chances = np.ones(len(rows))
        if problem.times is not None:
            chances = np.exp(SETTINGS.recency * lateness(problem.times[rows]))
        return Forest(x, y, self.labelling.classes, problem.groups_of(rows), chances, self._seed)

    def _blend(self, votes: Floats, booster: Booster) -> Floats:
        """The forest's and the booster's answers as one, with the class weights of the metric."""
        problem = self._problem
        labelling = self.labelling
        judged = slice(self._candidate_count, None)
        weights = labelling.weights(self.rows[judged], labelling.class_weights(self.rows[judged]))

        clusters = problem.clusters_of(self.rows[judged])

        def weighed(answer: Floats, seen: Ints) -> Floats:
            return labelling.reweighed(labelling.matrix(answer), labelling.class_weights(seen))

        def blended(first: Floats, second: Floats) -> Floats:
            share = share_of_second(first[judged], second[judged], self._labels[judged], weights, clusters)
            return (1 - share) * first + share * second

        forest = labelling.reweighed(votes, self.class_weights)
        belief = weighed(boosted_answer(problem, booster, self.rows), booster.rows)
        if booster.quantile is not None:
            # Quantiles cannot be blended with means. After drift, a mean is corrected more safely.
            return belief if problem.times is None else forest
        belief = blended(forest, belief)
        latest = latest_rows(problem)
        if problem.can_measure(latest):
            belief = blended(belief, weighed(Booster(problem, latest, self._seed).answer(self.rows), latest))
        return belief

    def _favour_recent_rows(self, times: Floats) -> None:
        recency = np.exp(SETTINGS.recency * lateness(times))
        self._weights[: len(times)] *= recency / recency.max()  # the latest count as validation rows do

    def _favour_rows_like(self, validation: np.ndarray, train: np.ndarray) -> None:
        ratio = density_ratio(train, validation, self._forest.columns_a_split, self._seed)
        self._weights[: len(train)] *= ratio / ratio.mean()
        self._clean[: len(train)] += np.log(ratio) / SETTINGS.greed  # swaps then follow the ratio itself

    def _target(self, size: int) -> Floats:
        """A blend of the local models' belief and the row's own label.

        They are trusted as far as they have seen more rows of a class than a context can hold.
        A number is noisier than a class, and gains nothing from the blend.
        """
        problem = self._problem
        metric = problem.metric
        if problem.classes is None:
            return self._belief
        sharp = self._belief
        if metric.on_labels or metric.balance:
            sharp = sharpened(self._belief, self._weights, 1 if metric.on_labels else SETTINGS.confidence)
        class_sizes = self._labels[: self._original_count].sum(0)
        share_held = size * self.class_weights / (class_sizes @ self.class_weights)
        trust = (1 - np.sqrt(np.minimum(share_held, 1)))[problem.y[self.rows], None]
        return trust * sharp + (1 - trust) * self._labels

    def _judge_every_label(self, votes: Floats) -> Floats:
        quality = np.full(len(self._problem.y), np.nan)
        quality[self.rows] = self._agreement(votes, self._labels)
        others = np.flatnonzero(np.isnan(quality))
        block = max(len(self.rows) // 4, 1000)  # so that memory stays well below that of growing
        for start in range(0, len(others), block):
            rows = others[start : start + block]
            quality[rows] = self._agreement(self.answer(rows), self.labelling.of(rows))
        return quality

    def _agreement(self, answer: Floats, labels: Floats) -> Floats:
        if self.labelling.classes:
            return (answer * labels).sum(1)
        return 1 / (1 + ((answer - labels) ** 2)[:, 0] / self._misfit)
