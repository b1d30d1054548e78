"""Things worth knowing that never page."""

from typing import Literal

from msgspec import Struct

NoticeCode = Literal[
    "standing_miscalibration",
    "inverted_outcomes",
    "unstable_coefficients",
    "resolution_lost",
    "calibrator_creep",
    "differs_from_pool",
    "one_class",
    "low_coverage",
    "outcomes_stopped",
    "outcomes_lost",
    "executed_only",
    "mixed_models",
    "mix_changed",
    "repeated_episodes",
    "score_shift",
    "ids_not_unique",
    "too_many_variants",
    "too_many_streams",
    "thinning",
    "rows_rejected",
    "no_times",
    "no_resolution_times",
]


class Notice(Struct, frozen=True):
    code: NoticeCode
    message: str  # what is wrong and what to do, in a sentence or two
