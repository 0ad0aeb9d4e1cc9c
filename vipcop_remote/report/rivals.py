"""What a user could do in place of the search's context, in words: how it compares, and what to do."""

from vipcop_remote.report.words import interval, signed
from vipcop_remote.runs.summary import Summary
from vipcop_remote.search.verdicts import Check, ContextSize, Gain

_OUTCOMES = {"worse": "does better", "the same": "does as well", "better": "does worse"}
"""What a rival does, by the verdict on the chosen context."""


def rival_sentences(summary: Summary) -> list[str]:
    """What the rivals with a verdict did, with a winner first."""
    check = summary.check
    if check is None:
        return []
    rivals = sorted(check.rivals, key=lambda rival: (rival.verdict != "worse", rival.gain))
    booster_alone = check.boosting if check.has_learned_columns else None
    decided = [each for each in rivals if each.verdict in _OUTCOMES and each is not booster_alone]
    clauses = [f"{description(check, rival)} {_OUTCOMES[rival.verdict]}" for rival in decided]

    sentences = []
    if decided:
        sentence = ", and ".join(clauses)
        if decided[0].verdict == "worse":
            sentence = f"but {sentence}"
        sentences.append(f"{sentence[0].upper()}{sentence[1:]}.")
    if booster_alone:
        sentences.append(_what_the_model_adds(summary, booster_alone))
    return sentences


def next_step(summary: Summary) -> str | None:
    """What to do where a rival wins, or where boosting does as well for nothing."""
    check = summary.check
    if check is None:
        return None
    boosting = check.boosting
    largest = check.largest
    if largest and check.largest_size and largest.verdict == "worse":
        boosting_wins = boosting and boosting.verdict == "worse" and boosting.gain <= largest.gain
        if not boosting_wins:
            return _use_the_largest(check.largest_size, check.largest_is_whole)
    if boosting and boosting.verdict in ("worse", "the same"):
        return _use_boosting(summary, check, boosting)
    return None


def description(check: Check, rival: Gain) -> str:
    """What this rival is, as a noun phrase."""
    if rival.baseline == "largest":
        return "the largest context at the same price"
    if check.has_learned_columns:
        return "the booster alone"
    if check.boosting_sample:
        return f"gradient boosting on {check.boosting_sample:,} of the table's rows"
    return "gradient boosting on the whole table"


def _what_the_model_adds(summary: Summary, booster: Gain) -> str:
    """The learned columns carry the booster's knowledge, so only the gain on it is the model's."""
    finding = {
        "better": "The model adds to the booster alone",
        "worse": "The model does worse than the booster alone",
        "the same": "The model adds nothing to the booster alone",
    }.get(booster.verdict, "There is too little data to tell what the model adds to the booster alone")
    gain = f"its gain in {summary.metric} is {signed(booster.gain)}"
    return f"{finding}: {gain} (95% interval {interval(booster)})."


def _use_the_largest(size: ContextSize, is_whole: bool) -> str:
    if is_whole:
        return f"Send the whole table, with {size.as_options()}. That needs no search."
    return f"Use the larger context, with {size.as_options()}."


def _use_boosting(summary: Summary, check: Check, boosting: Gain) -> str:
    advice = "Use boosting in place of this model."
    if summary.model.host or summary.spend.tokens:
        advice = "Do not pay for this model on this table: use boosting."
    if check.has_learned_columns or boosting.verdict == "the same":
        return advice
    if check.largest and check.largest_size and check.largest.verdict == "worse":
        return f"{advice} To keep the model, give it {check.largest_size.as_options()}."
    options = 'augment="learned"'
    has_room = len(summary.predictor.parts) == 1 and 2 * len(summary.rows) <= summary.table_rows
    if has_room and summary.strategy != "routed":
        options += ', or strategy="routed" with about 128 calls'
    return f"{advice} To keep the model, try {options}."
