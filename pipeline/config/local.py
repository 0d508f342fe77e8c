"""The settings of the distributions that are fitted by place, and the values of them that a sweep tries."""

from typing import Any

from pipeline.config.section import Section, setting


def _reach(what: str, **bounds: Any) -> Any:
    return setting(None, f"By place: {what}", hashed="if changed", **bounds)


class LocalConfig(Section):
    """The settings of the distributions by place. The config of a family that fits by place extends it."""

    smooth_days: float | None = _reach(
        "the days over which the annual cycle is smoothed. Default: 15 to 45, by cell.", ge=5, le=365
    )
    smooth_shape_days: float | None = _reach(
        "the days over which a distribution's shape is pooled. Default: 45.", ge=10, le=365
    )
    smooth_cells: float | None = _reach(
        "the cells over which a shape borrows from neighbours that are near and alike. Default: 2.", ge=0, le=3
    )
    pareto_tails: bool = setting(
        True,
        "By place: fit a Pareto tail to amounts such as rain. If false, the sample's own quantiles are extended.",
        hashed="if changed",
    )

    @property
    def changed_by_place(self) -> list[str]:
        """The settings that were changed, and that only a fit by place reads."""
        return [name for name, field in LocalConfig.model_fields.items() if getattr(self, name) != field.default]


LOCAL_SPACE = {
    "smooth_days": [None, 15, 40, 100],
    "smooth_shape_days": [None, 30, 180],
    "smooth_cells": [None, 0, 1, 3],
    "pareto_tails": [True, False],
}
