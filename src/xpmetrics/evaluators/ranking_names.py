"""Parse the names of ranking metrics at a cutoff, such as "ndcg_at_10" and "ndcg@10"."""

import functools
import re
from typing import NamedTuple

from xpmetrics.formulas.ranking import RANKING_METRIC_NAMES

_NAME_BY_ALIAS = {name: name for name in RANKING_METRIC_NAMES} | {"hr": "hit_rate", "success": "hit_rate"}


class RankingName(NamedTuple):
    metric_name: str  # One of `RANKING_METRIC_NAMES`.
    k: int


def parse_ranking_name(name: object) -> RankingName | None:
    """Return the metric and the positive cutoff in `name`, in any case, or None if `name` has another form."""
    return _parse_string(name) if isinstance(name, str) else None


@functools.lru_cache(256)
def _parse_string(name: str) -> RankingName | None:
    match = re.fullmatch(r"(\w+?)(?:_at_|@)([1-9][0-9]*)", name.lower())
    if not match or match[1] not in _NAME_BY_ALIAS:
        return None
    return RankingName(_NAME_BY_ALIAS[match[1]], int(match[2]))
