"""The final check: a plan against the baselines, on rows that chose nothing.

The first round tries the plan and one draw of each baseline. The validation rows then say which of
them to deliver, so that the holdout stays clean. A second round pays for more draws, where they
could turn a lead into a verdict.

The plan is also compared with what a user could do with no search: gradient boosting on the whole
table, and the largest context at the same price. Neither is ever delivered, since the one is not
the user's model, and the other is larger than they allowed.
"""

import asyncio
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace

import numpy as np

from vipcop_remote.core.context import Context, Floats
from vipcop_remote.core.threads import off_loop
from vipcop_remote.errors import CAUSE, BudgetSpent, ModelFailed, VipcopError
from vipcop_remote.search.baselines import balanced_context, random_context
from vipcop_remote.search.breakdown import break_down
from vipcop_remote.search.judge import Judge
from vipcop_remote.search.plan import Plan
from vipcop_remote.search.size import is_worth_a_call, table_size
from vipcop_remote.search.state import Search
from vipcop_remote.search.trials import PlanAnswers, try_out
from vipcop_remote.search.verdicts import Check, ContextSize, Gain, Subgroup

BASELINES = {"random": random_context, "balanced": balanced_context}
MOST_DRAWS = 6  # of each baseline


class FinalCheck:
    """Compares a plan with the baselines, an earlier run's context, a larger one and local models.

    They go by name: "chosen", the keys of `BASELINES`, "earlier", "largest", "boosting" and "forest".

    Attributes:
        plan: What to deliver. The first round may replace it with a rival.
        answers: What that plan answered, once the first round is made.
    """

    answers: PlanAnswers

    def __init__(self, search: Search, plan: Plan, rng: np.random.Generator) -> None:
        self.plan = plan
        self._search = search
        self._rng = rng
        self._delivered_rival: str | None = None
        bootstrap_seed = int(rng.spawn(1)[0].integers(2**31))
        self._judge = Judge(search.problem, search.holdout, seed=bootstrap_seed)
        self._tried: dict[str, list[tuple[Context, Floats]]] = defaultdict(list)
        """For each name, the single contexts that were tried, and their answers for the validation rows."""
        self._scores: dict[str, list[Floats]] = defaultdict(list)
        """For each name and draw, the metric on the holdout and on its bootstrap samples."""
        self._delivered: dict[str, list[Floats]] = defaultdict(list)
        """For each name and draw, the answers that were scored."""
        self._subgroups: list[Subgroup] = []
        self._boosting_sample: int | None = None

    async def first_round(self, may_replace: bool) -> None:
        """With `may_replace`, a rival that leads on the validation rows becomes the plan."""
        search = self._search
        can_compare = len(search.holdout) > 0 and not search.chance.finding
        plans = {"chosen": self.plan}
        if can_compare:
            for name in BASELINES:
                plans[name] = await off_loop(self._draw, name)
        outcomes = await self._try_affordable(list(plans.values()))
        if isinstance(outcomes[0], VipcopError):
            raise outcomes[0]
        self.answers = outcomes[0]

        tried = zip(plans, outcomes, strict=False)
        answers = {name: outcome for name, outcome in tried if isinstance(outcome, PlanAnswers)}
        for name in answers:
            self._remember(name, plans[name], answers[name])
        if search.chance.finding:
            answers = {"chosen": self.answers}  # such a model's ranking of contexts means nothing
        elif can_compare:
            await self._add_earlier(answers)
            if may_replace:
                await self._offer_earlier(plans, answers)
                await off_loop(self._deliver_the_best, plans, answers)
            if self.plan.forest is not None:
                train = search.problem.original_train
                answers["forest"] = await off_loop(PlanAnswers.of, search, train, self.plan.forest)
        if search.problem.can_measure(search.holdout):
            for name in answers:
                await self._score(name, answers[name])
        if self._scores["chosen"] and not search.chance.finding:
            await self._add_boosting()

    async def second_round(self) -> None:
        """Try the largest context, and more draws of each baseline whose verdict is open.

        It goes as far as the budget does.
        """
        if not self._scores["chosen"]:
            return
        await self._try_largest()
        await self._try_more_draws()
        await off_loop(self._break_down)

    def _break_down(self) -> None:
        search = self._search
        names = [name for name in (*BASELINES, "earlier") if name != self._delivered_rival]
        baselines = {name: self._delivered[name] for name in names if self._delivered[name]}
        chosen = self._delivered["chosen"][0]
        self._subgroups = break_down(search.problem, search.holdout, chosen, baselines, self._judge.seed)

    async def _try_more_draws(self) -> None:
        undecided = [name for name in BASELINES if self._needs_more_draws(name)]
        if not undecided:
            return
        names = undecided * (MOST_DRAWS - 1)  # they alternate, so a small budget serves each
        plans = [await off_loop(self._draw, name) for name in names]
        try:
            outcomes = await self._try_affordable(plans)
        except BudgetSpent:
            return
        for name, plan, outcome in zip(names, plans, outcomes, strict=False):
            if isinstance(outcome, PlanAnswers):
                self._remember(name, plan, outcome)
                await self._score(name, outcome)

    def result(self) -> Check | None:
        """The verdicts so far, or None if the metric has no value on the holdout."""
        if not self._scores["chosen"]:
            return None
        chosen = self._scores["chosen"][0]
        search = self._search
        scored = [name for name in self._scores if name != "chosen" and self._scores[name]]
        gains = {name: self._gain(name, chosen) for name in scored}
        if search.chance.finding:
            gains = {}
        largest_size = search.largest if "largest" in gains else None
        return Check(
            rows=len(search.holdout),
            value=float(chosen[0]),
            comparisons=[gains[name] for name in (*BASELINES, "earlier") if name in gains],
            forest=gains.get("forest"),
            delivered=self._delivered_rival,
            subgroups=self._subgroups,
            boosting=gains.get("boosting"),
            boosting_sample=self._boosting_sample,
            has_learned_columns=search.problem.has_learned_columns,
            largest=gains.get("largest"),
            largest_size=largest_size,
            largest_is_whole=largest_size == table_size(search.problem),
        )

    def teach_regression(self) -> None:
        """The values are about random contexts, so the check's own are the best evidence of them.

        Only their answers for the validation rows are used. Where columns must be chosen, a
        random context has useless ones, and a balanced context stands in for it. It blocks.
        """
        regression = self.plan.regression
        if regression is None:
            return
        uniform = "random" if self._search.all_columns_fit else "balanced"
        name = uniform if self._tried[uniform] else "chosen"
        contexts = [context for context, _ in self._tried[name]]
        answers = [answer for _, answer in self._tried[name]]
        # This is the check's last step, and with many classes it needs the memory.
        self._tried.clear()
        self._delivered.clear()
        regression.update(
            contexts, self._search.validation, answers, uniform=name == "random", columns=name == "random"
        )

    def _remember(self, name: str, plan: Plan, answers: PlanAnswers) -> None:
        if len(plan.contexts) == 1:
            # A copy, since a view would keep the holdout's answers in memory too.
            self._tried[name].append((plan.contexts[0], answers.raw_validation.copy()))

    def _needs_more_draws(self, name: str) -> bool:
        if name == self._delivered_rival or not self._scores[name]:
            return False
        return self._judge.is_worth_more_draws(self._scores["chosen"][0], self._scores[name][0])

    def _gain(self, name: str, chosen: Floats) -> Gain:
        if name == self._delivered_rival:
            return self._judge.against_itself(name, chosen)
        if name in BASELINES:
            return self._judge.against_draws(name, chosen, self._scores[name])
        return self._judge.against_one(name, chosen, self._scores[name][0])

    def _draw(self, name: str) -> Plan:
        """A baseline of the plan's size, without synthetic rows or columns."""
        search = self._search
        rows = len(self.plan.rows) if self.plan.sizes else search.rows
        on_original = self._on_original(ContextSize(rows, search.columns))
        return Plan([BASELINES[name](on_original, self._rng)])

    def _draw_largest(self, size: ContextSize) -> Plan:
        """Random rows, as a user would take them, and the columns with the best F-scores."""
        on_original = self._on_original(size)
        rng = np.random.default_rng(self._judge.seed)  # the baselines' draws stay as they are
        rows = random_context(on_original, rng).rows
        return Plan([Context(rows, balanced_context(on_original, rng).columns)])

    def _on_original(self, size: ContextSize) -> Search:
        original = self._search.problem.without_synthetic()
        return replace(
            self._search,
            problem=original,
            rows=min(size.rows, len(original.train)),
            columns=min(size.columns, len(original.usable)),
        )

    async def _try_largest(self) -> None:
        search = self._search
        if search.largest is None or search.chance.finding:
            return
        own = ContextSize(max(len(each.rows) for each in self.plan.contexts), search.columns)
        if not is_worth_a_call(search.problem, own, search.largest):
            return  # a strategy such as `full` is that large already
        plan = await off_loop(self._draw_largest, search.largest)
        outcome: PlanAnswers | VipcopError
        try:
            (outcome,) = await try_out(search, [plan])
        except BudgetSpent as error:
            outcome = error
        if isinstance(outcome, PlanAnswers):
            await self._score("largest", outcome)
        else:
            search.notes.append(f"The largest context was not compared.{CAUSE}{outcome}")

    async def _add_boosting(self) -> None:
        """It is only a reference, so it may neither overrun the time nor lose a paid result."""
        search = self._search
        try:
            async with asyncio.timeout(search.scorer.session.tracker.seconds_left()):
                answers = await off_loop(self._boost)
        except (TimeoutError, ValueError) as error:
            cause = str(error) or "The time budget is spent."
            search.notes.append(f"Boosting was not compared.{CAUSE}{cause}")
            return
        await self._score("boosting", answers)

    def _boost(self) -> PlanAnswers:
        search = self._search
        train = search.problem.original_train
        booster = search.booster
        if len(booster.rows) < len(train):
            self._boosting_sample = len(booster.rows)
        return PlanAnswers.of(search, booster.rows, booster.answer(search.check_queries))

    async def _try_affordable(self, plans: list[Plan]) -> list[PlanAnswers | VipcopError]:
        """Try out as many of the first plans as the budget covers."""
        for count in range(len(plans), 1, -1):
            with suppress(BudgetSpent):
                return await try_out(self._search, plans[:count])
        return await try_out(self._search, plans[:1])

    async def _add_earlier(self, answers: dict[str, PlanAnswers]) -> None:
        search = self._search
        if not search.earlier or not search.earlier.answer:
            return
        try:
            answer = await search.earlier.answer(search.scorer.session, search.check_queries)
        except (BudgetSpent, ModelFailed) as error:
            search.notes.append(f"The earlier context was not compared.{CAUSE}{error}")
            return
        answers["earlier"] = await off_loop(PlanAnswers.of, search, self.plan.rows, answer)

    async def _offer_earlier(self, plans: dict[str, Plan], answers: dict[str, PlanAnswers]) -> None:
        """If the earlier context leads, make it a plan that can be delivered.

        A result holds rows of this table, whose cells and labels may have changed since the
        earlier run. So that plan is tried out anew.
        """
        search = self._search
        earlier = search.earlier
        if not earlier or "earlier" not in answers:
            return
        if not await off_loop(self._leads, "earlier", answers):
            return
        fits = len(earlier.rows) <= search.rows and len(earlier.columns) <= search.columns
        if earlier.is_whole and fits:
            plan = Plan([Context(earlier.rows, earlier.columns)])
            with suppress(BudgetSpent):
                (outcome,) = await try_out(search, [plan])
                if isinstance(outcome, PlanAnswers):
                    plans["earlier"] = plan
                    answers["earlier"] = outcome
                    return
        finding = "The earlier context did better on the validation rows"
        search.notes.append(f"{finding}, so go on using the earlier run.")

    def _leads(self, name: str, answers: dict[str, PlanAnswers]) -> bool:
        """Whether this rival is clearly ahead of the chosen plan on the validation rows."""
        judge = replace(self._judge, holdout=self._search.validation)
        return judge.prefers(answers[name].on_validation, to=answers["chosen"].on_validation)

    def _deliver_the_best(self, plans: dict[str, Plan], answers: dict[str, PlanAnswers]) -> None:
        search = self._search
        metric = search.problem.metric
        values = {}
        for name in answers:
            value = search.problem.measure(search.validation, answers[name].on_validation)
            if value is not None and name in plans:
                values[name] = value
        if "chosen" not in values:
            return
        best = max(values, key=lambda name: metric.sign * values[name])
        if best == "chosen" or not self._leads(best, answers):
            return
        search.notes.append(
            f"The search's own context was not delivered, since its {metric.name} on the "
            f"validation rows was {values['chosen']:.4g}, against {values[best]:.4g}."
        )
        self.plan = replace(
            self.plan,
            contexts=plans[best].contexts,
            router=None,
            class_weights=None,
            evidence=None,
        )
        self.answers = answers[best]
        answers["chosen"] = answers[best]
        self._delivered_rival = best

    async def _score(self, name: str, answers: PlanAnswers) -> None:
        scores = await off_loop(self._judge.score, answers.delivered)
        if np.isfinite(scores[0]):
            self._scores[name].append(scores)
            self._delivered[name].append(answers.delivered)
