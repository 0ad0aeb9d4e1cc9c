"""The final check: a plan against the baselines, on rows that chose nothing.

The first round tries the plan and one draw of each baseline. The validation rows then say which of them to deliver,
so that the holdout stays clean. A second round pays for more draws, where they could turn a lead into a verdict.
"""

from collections import defaultdict
from contextlib import suppress
from dataclasses import replace

import numpy as np

from vipcop_remote.core.context import Context, Floats
from vipcop_remote.core.threads import off_loop
from vipcop_remote.errors import CAUSE, BudgetSpent, ModelFailed, VipcopError
from vipcop_remote.search.baselines import balanced_context, random_context
from vipcop_remote.search.judge import Judge
from vipcop_remote.search.plan import Plan
from vipcop_remote.search.state import Search
from vipcop_remote.search.trials import PlanAnswers, try_out
from vipcop_remote.search.verdicts import Check, Gain

BASELINES = {"random": random_context, "balanced": balanced_context}
MOST_DRAWS = 6  # of each baseline


class FinalCheck:
    """After each round, `plan` and `trial` are what to deliver, and `result` is the verdict so far."""

    trial: PlanAnswers

    def __init__(self, search: Search, plan: Plan, rng: np.random.Generator) -> None:
        self.plan = plan
        self._search = search
        self._rng = rng
        self._delivered: str | None = None
        self._judge = Judge(search.problem, search.holdout, seed=int(rng.spawn(1)[0].integers(2**31)))
        self._scores: dict[str, list[Floats]] = defaultdict(list)
        """The holdout scores of the "chosen" plan, of each baseline's draws, and of any other rival."""

    async def first_round(self, may_replace: bool) -> None:
        """With `may_replace`, a rival that beats the plan on the validation rows takes its place."""
        search = self._search
        compares = len(search.holdout) > 0 and not search.chance.finding
        plans = {"chosen": self.plan}
        for name in BASELINES if compares else ():
            plans[name] = await off_loop(self._draw, name)
        outcomes = await self._try_affordable(list(plans.values()))
        if isinstance(outcomes[0], VipcopError):
            raise outcomes[0]
        self.trial = outcomes[0]

        trials = {name: each for name, each in zip(plans, outcomes, strict=False) if isinstance(each, PlanAnswers)}
        if search.chance.finding:
            trials = {"chosen": self.trial}  # nothing can be concluded from such a model's ranking of contexts
        elif compares:
            await self._add_earlier(trials)
            if may_replace:
                await self._offer_earlier(plans, trials)
                await off_loop(self._deliver_the_best, plans, trials)
            if self.plan.forest is not None:
                trials["forest"] = await off_loop(
                    PlanAnswers.of, search, search.problem.original_train, self.plan.forest
                )
        if search.problem.can_measure(search.holdout):
            for name, trial in trials.items():
                await self._score(name, trial)

    async def second_round(self) -> None:
        """More draws of each baseline whose verdict is open, as far as the budget goes."""
        if not self._scores["chosen"]:
            return
        own = self._scores["chosen"][0]
        names = [
            name
            for name in BASELINES
            if name != self._delivered
            and self._scores[name]
            and self._judge.is_worth_more_draws(own, self._scores[name][0])
        ]
        names *= MOST_DRAWS - 1
        plans = [await off_loop(self._draw, name) for name in names]
        try:
            outcomes = await self._try_affordable(plans) if plans else []
        except BudgetSpent:
            return
        for name, outcome in zip(names, outcomes, strict=False):
            if isinstance(outcome, PlanAnswers):
                await self._score(name, outcome)

    def result(self) -> Check | None:
        if not self._scores["chosen"]:
            return None
        own = self._scores["chosen"][0]
        gains = {name: self._gain(name, own) for name in (*BASELINES, "earlier", "forest") if self._scores[name]}
        forest = gains.pop("forest", None)
        comparisons = [] if self._search.chance.finding else list(gains.values())
        return Check(len(self._search.holdout), float(own[0]), comparisons, forest, self._delivered)

    def _gain(self, name: str, own: Floats) -> Gain:
        if name == self._delivered:
            return self._judge.against_itself(name, own)
        if name in BASELINES:
            return self._judge.against_draws(name, own, self._scores[name])
        return self._judge.against_one(name, own, self._scores[name][0])

    def _draw(self, name: str) -> Plan:
        """A baseline of the plan's size, from the user's own rows and columns."""
        search = self._search
        own = search.problem.without_synthetic()
        rows = len(self.plan.rows) if self.plan.sizes else search.rows
        columns = min(search.columns, len(own.usable))
        plain = replace(search, problem=own, rows=min(rows, len(own.train)), columns=columns)
        return Plan([BASELINES[name](plain, self._rng)])

    async def _try_affordable(self, plans: list[Plan]) -> list[PlanAnswers | VipcopError]:
        """The trials of as many of the first plans as the budget covers."""
        for count in range(len(plans), 1, -1):
            try:
                return await try_out(self._search, plans[:count])
            except BudgetSpent:
                continue
        return await try_out(self._search, plans[:1])

    async def _add_earlier(self, trials: dict[str, PlanAnswers]) -> None:
        search = self._search
        if not search.earlier:
            return
        try:
            answer = await search.earlier.answer(search.session, search.check_queries)
        except (BudgetSpent, ModelFailed) as error:
            search.notes.append(f"The earlier context was not compared.{CAUSE}{error}")
            return
        trials["earlier"] = await off_loop(PlanAnswers.of, search, self.plan.rows, answer)

    async def _offer_earlier(self, plans: dict[str, Plan], trials: dict[str, PlanAnswers]) -> None:
        """An earlier context that leads can be delivered only as rows of this table, which takes a trial of its own."""
        search = self._search
        earlier = search.earlier
        if not earlier or "earlier" not in trials or not await off_loop(self._leads, "earlier", trials):
            return
        if earlier.is_whole and len(earlier.rows) <= search.rows and len(earlier.columns) <= search.columns:
            plan = Plan([Context(earlier.rows, earlier.columns)])
            with suppress(BudgetSpent):
                (outcome,) = await try_out(search, [plan])
                if isinstance(outcome, PlanAnswers):
                    plans["earlier"] = plan
                    trials["earlier"] = outcome
                    return
        search.notes.append("The earlier context did better on the validation rows, so go on using the earlier run.")

    def _leads(self, name: str, trials: dict[str, PlanAnswers]) -> bool:
        judge = replace(self._judge, holdout=self._search.validation)
        return judge.prefers(trials[name].on_validation, to=trials["chosen"].on_validation)

    def _deliver_the_best(self, plans: dict[str, Plan], trials: dict[str, PlanAnswers]) -> None:
        search = self._search
        metric = search.problem.metric
        measured = {name: search.problem.measure(search.validation, trials[name].on_validation) for name in trials}
        values = {name: value for name, value in measured.items() if value is not None and name in plans}
        if "chosen" not in values:
            return
        best = max(values, key=lambda name: metric.sign * values[name])
        if best == "chosen" or not self._leads(best, trials):
            return
        search.notes.append(
            f"The search's own context was not delivered, since its {metric.name} on the validation rows was "
            f"{values['chosen']:.4g}, against {values[best]:.4g}."
        )
        self.plan = replace(self.plan, contexts=plans[best].contexts, router=None, class_weights=None, evidence=None)
        self.trial = trials["chosen"] = trials[best]
        self._delivered = best

    async def _score(self, name: str, trial: PlanAnswers) -> None:
        scores = await off_loop(self._judge.score, trial.delivered)
        if np.isfinite(scores[0]):
            self._scores[name].append(scores)
