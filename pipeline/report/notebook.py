"""What a notebook shows of a model, and of an evaluation."""

import os
from html import escape
from pathlib import Path
from typing import Self

import xarray as xr

from pipeline.config.section import absolute_path
from pipeline.config.translation import TranslationConfig
from pipeline.evaluation.results import PlaceResult
from pipeline.files import write_text
from pipeline.models.methods import methods_paragraph
from pipeline.models.model_file import ModelFile
from pipeline.report.by_place.verdict import judge_places, terminal_text
from pipeline.report.wording import units_text


class Scores(xr.Dataset):
    """A Dataset with its report. What is selected or computed from it has none, and displays as any Dataset does."""

    __slots__ = ("report", "verdict")
    report: str
    verdict: str

    @classmethod
    def of(cls, result: PlaceResult, maps: xr.Dataset, page: str) -> Self:
        scores = cls(maps.data_vars, maps.coords, maps.attrs)
        scores.report, scores.verdict = page, terminal_text(result, judge_places(result))
        return scores

    def save_report(self, path: str | os.PathLike[str]) -> None:
        """Write the page. A file at `path` is replaced."""
        write_text(absolute_path(path), self.report)

    def _repr_html_(self) -> str:
        if not hasattr(self, "report"):
            return super()._repr_html_()
        # A frame keeps the page's style apart from the notebook's. In it, a link needs its own page as its base.
        page = escape(self.report.replace("<head>", '<head><base href="about:srcdoc">', 1))
        frame = f'<iframe title="sim2obs report" srcdoc="{page}" style="width:100%;height:720px;border:0"></iframe>'
        return f"{frame}<details><summary>The Dataset</summary>{super()._repr_html_()}</details>"


def model_html(model: ModelFile, path: Path | None) -> str:
    """A table of what the model learned from, above its methods paragraph."""
    schema = model.model.schema
    rows = {"variables": ", ".join(f"{each.name} ({units_text(each.units)})" for each in schema.variables)}
    rows |= {domain: ", ".join(filter(None, [side.files, side.period])) for domain, side in schema.sides.items()}
    rows["file"] = str(path or "not saved")
    cells = "".join(
        f'<tr><th>{key}</th><td style="text-align:left">{escape(text)}</td></tr>' for key, text in rows.items()
    )
    methods = methods_paragraph(model, TranslationConfig() if model.operation == "translate" else None)
    return f"<strong>sim2obs {escape(model.family)} model</strong><table>{cells}</table><p>{escape(methods)}</p>"
