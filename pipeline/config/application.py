"""What a model is applied to, and the shape of the result."""

from typing import Literal

from pipeline.config.section import AbsolutePath, Paths, Section, redefault, setting


class OutputConfig(Section):
    members: int = setting(1, "Size of the ensemble to write. Members differ in their added texture.", ge=1, le=1000)
    keep_grid: bool = setting(True, "Write on the input's grid. If false, at the resolution that the model learned.")


class PredictionConfig(Section):
    domain: Literal["sim", "obs"] | None = setting(
        None, "What the input is; adapted fields count as obs. Default: the model's domain, or sim if it has both."
    )
    keep_grid: bool = redefault(OutputConfig, "keep_grid", True)


class ApplyConfig(Section):
    model: AbsolutePath | None = setting(None, "A model.pt to apply. Default: the one that the other settings train.")
    input_path: Paths = setting((), "The fields to use: a file, a folder, a glob or a comma list. Short: --input.")
    output_path: AbsolutePath | None = setting(
        None, "The NetCDF file to write, or a folder to get a file for each input. Short: --output."
    )
