"""The physical rules that adjusted fields obey. Each adds to the built-in ones, and null removes one."""

from typing import Annotated, Literal

from pipeline.config.section import CommaList, Names, Section, YamlText, setting

Bound = Annotated[tuple[float | None, float | None], CommaList]
SignalKind = Literal["additive", "relative", "bounded"]


class ClearSky(Section):
    needs: str = setting(..., "The variable that must be above zero for this one to have a value.")
    value: float | None = setting(None, "What stands for clear sky. Default: what the data use.")


class PhysicsConfig(Section):
    sums: Annotated[dict[str, Names | None], YamlText] = setting(
        {}, "Variables that equal a sum of others, as in {cwp: [lwp, iwp]}."
    )
    bounds: Annotated[dict[str, Bound | None], YamlText] = setting(
        {}, "Lowest and highest values, in working units, as in {clt: [0, 1], pr: [0, null]}."
    )
    clear_sky: Annotated[dict[str, ClearSky | None], YamlText] = setting(
        {}, "Variables that exist only where another is above zero, as in {cerl: {needs: lwp, value: 0}}."
    )
    signals: Annotated[dict[str, SignalKind | None], YamlText] = setting(
        {}, "How a change in a variable's mean is carried over, as in {tsurf: additive, pr: relative, hurs: bounded}."
    )
    orders: Annotated[dict[str, Names | None], YamlText] = setting(
        {}, "Variables that never exceed others, as in {tasmin: [tas, tasmax], prsn: pr}.", hashed="if changed"
    )
    dark_at_night: Annotated[dict[str, bool | None], YamlText] = setting(
        {}, "Variables that are zero wherever the input is zero, as in {rsds: true}.", hashed="if changed"
    )
