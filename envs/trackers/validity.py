"""Reading a tracker's own verdict on each sample. Makers disagree: 0 is best for Tobii and lost for Gazepoint."""

import re

import numpy as np

from envs.common.tables import Table, column_key
from envs.errors import UserError

WORDS = {"valid": 1.0, "true": 1.0, "yes": 1.0, "invalid": 0.0, "false": 0.0, "no": 0.0}
_NAME = re.compile(r"valid(?!ation)|confidence|^([bflr]pogv|worn)$")
_ONE_IS_VALID = re.compile(r"[bflr]pogv|[lr]pv|worn")
_USUAL = "Tobii's codes need 0 1, Pupil's confidence 0.6 1, and a flag that is 1 when valid 1 1."


def candidates(table: Table) -> list[str]:
    """The columns that look like a verdict on each sample."""
    return [column for column in table.header if _NAME.search(column_key(column))]


def is_valid(
    codes: np.ndarray, lost: np.ndarray, span: tuple[float, float] | None, worded: bool, column: str, name: str
) -> np.ndarray:
    """Which samples have a code within ``span``. Without one, the codes must leave no doubt.

    ``lost`` says which positions show by themselves that the eye was lost; ``worded``, that the codes were words.
    """
    given = ~np.isnan(codes)
    if not given.any():
        raise UserError(f"{name} has nothing in its column {column}. Choose another --valid-column, or none.")
    if worded:
        return codes == 1
    values = f"{name} has values from {codes[given].min():g} to {codes[given].max():g} in {column}"
    if span is None:
        if not _one_is_valid(codes[given], lost[given], column):
            raise UserError(f"{values}, and it is ambiguous which are valid. Give --valid-range LOW HIGH. {_USUAL}")
        span = 1, 1
    kept = (span[0] <= codes) & (codes <= span[1])
    dropped = given & ~kept
    if not kept.any():
        raise UserError(f"{values}, and none from {span[0]:g} to {span[1]:g}. Correct --valid-range. {_USUAL}")
    keeps_the_lost = dropped.any() and lost[kept].mean() > 0.5 > lost[dropped].mean()
    drops_the_surest = "confidence" in column_key(column) and span[1] < codes[given].max() <= 1
    if keeps_the_lost or drops_the_surest:
        raise UserError(
            f"{values}, and {span[0]:g} to {span[1]:g} keeps the bad samples and drops the good ones. "
            f"Correct --valid-range. {_USUAL}"
        )
    return kept


def _one_is_valid(codes: np.ndarray, lost: np.ndarray, column: str) -> bool:
    """Whether a column is a flag. Tobii's 1 is valid too, so the doubt is only whether the zeros are."""
    zero = codes == 0
    if not (zero | (codes == 1)).all():
        return False
    return bool(_ONE_IS_VALID.fullmatch(column_key(column)) or zero.mean() <= 0.25 or lost[zero].mean() > 0.9)
