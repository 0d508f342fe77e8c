"""What a notebook shows of a model."""

from html import escape
from pathlib import Path

from pipeline.config.translation import TranslationConfig
from pipeline.models.methods import methods_paragraph
from pipeline.models.model_file import ModelFile
from pipeline.reporting.wording import units_text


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
