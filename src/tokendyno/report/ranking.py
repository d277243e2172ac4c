"""The ranking of `tokendyno ab` as plain text."""

from tokendyno.data.catalog import HIGHEST_GOOD_LOAD, format_change, format_value, label
from tokendyno.data.ranking import RankedVariant, Ranking
from tokendyno.data.verdicts import Outcome
from tokendyno.report.text import Row, block, columns, crash_rows, limit_text

_WIDTH = 160  # beyond it, the other metrics give way
_OWN_STEPS = "the other figures of a row are those at its own highest good load"
_OWN_CLOCKS = "side by side, the values serve only for their differences"


def describe_ranking(ranking: Ranking) -> str:
    everyone = (ranking.current, *ranking.variants)
    in_order = sorted(everyone, key=lambda variant: variant.rank or len(everyone) + 1)
    others = [metric for metric in ranking.headline if metric != ranking.metric]
    heading = ["rank", "variant", label(ranking.metric), "against current (95%)", "outcome", "starts"]
    table = [[*heading, *map(label, others)]]
    for variant in in_order:
        row = [str(variant.rank or "-"), variant.name, format_value(ranking.metric, variant.value)]
        row += [_change(ranking.metric, variant), _outcome(variant, ranking), str(variant.starts)]
        row += [format_value(one, variant.metrics.get(one) if variant.rank else None) for one in others]
        table.append(row)

    rows = [("best", ranking.best or ""), ("why", ranking.reason)]
    rows += [("caveat", caveat) for caveat in ranking.caveats]
    rows.append(("caveat", _OWN_CLOCKS if ranking.side_by_side else ""))
    rows.append(("caveat", _OWN_STEPS if ranking.metric == HIGHEST_GOOD_LOAD else ""))
    rows += [("next", step) for step in ranking.next_steps]
    faults = [block(one.outcome, one.name, _fault_rows(one)) for one in in_order if one.reason]
    verdict = block("winner" if ranking.best else "no winner", ranking.case, rows)
    return "\n\n".join([*faults, columns(table, _WIDTH), verdict])


def _change(metric: str, variant: RankedVariant) -> str:
    if variant.change is None:
        return "-"
    if variant.interval is None:
        return format_change(metric, variant.change)
    low, high = (100 * end for end in variant.interval)
    return f"{format_change(metric, variant.change)} ({low:+.1f} to {high:+.1f})"


def _outcome(variant: RankedVariant, ranking: Ranking) -> str:
    """A variant that is clearly behind the leader is not measured for long enough to be sure of the rest."""
    is_plain = variant is ranking.current or (variant.dropped and variant.outcome is Outcome.INCONCLUSIVE)
    outcome = "" if is_plain and not variant.reason else variant.outcome.value
    return ", ".join(filter(None, (outcome, "dropped" if variant.dropped else ""))) or "-"


def _fault_rows(variant: RankedVariant) -> list[Row]:
    rows = [("why", variant.reason), *(crash_rows(variant.crash) if variant.crash else ())]
    rows += [(label(limit.metric), limit_text(limit)) for limit in variant.limits]
    return [*rows, ("log", variant.log or ""), ("next", variant.crash.remedy if variant.crash else "")]
