"""The form of a verdict. A difference counts only if its interval leaves out zero."""

from dataclasses import dataclass
from typing import Literal

from pipeline.reporting.wording import Estimate

Outcome = Literal["better", "worse", "unclear"]
VERBS: dict[Outcome, str] = {"better": "beats", "worse": "is worse than", "unclear": "does not clearly beat"}
OTHER_DATA = (
    "The model was trained with other data settings. If its training data overlap this test split, "
    "the scores flatter it."
)
SYNTHETIC = "The data are synthetic. They show that the method works as built, not how it does on real fields."


@dataclass(frozen=True)
class Verdict:
    outcome: Outcome
    headline: str
    findings: list[str]
    cautions: list[str]


def outcome_of(difference: Estimate, lower_is_better: bool = False) -> Outcome:
    _, low, high = difference
    if low is None or high is None or low <= 0 <= high:
        return "unclear"
    return "better" if (low > 0) != lower_is_better else "worse"
