"""What a model is applied to, and the shape of the result."""

from typing import Literal

from pipeline.config.section import AbsolutePath, Paths, Section, redefault, setting


class OutputConfig(Section):
    members: int = setting(1, "Size of the ensemble to write. Members differ in their added texture.", ge=1, le=1000)
    keep_grid: bool | None = setting(
        None, "Write on the input's grid, or if false on the model's. Default: true, unless the model downscales."
    )
    like_input: bool = setting(
        False, "Write the input's names, units and attributes, as an archive wants them.", hashed="if changed"
    )


class PredictionConfig(Section):
    domain: Literal["sim", "obs"] | None = setting(
        None, "What the input is; adjusted fields count as obs. Default: the model's domain, or sim if it has both."
    )
    keep_grid: bool | None = redefault(OutputConfig, "keep_grid", None)


class InputConfig(Section):
    input_path: Paths = setting((), "The fields to use: a file, a folder, a glob or a comma list. Short: --input.")


class WholeConfig(Section):
    climate_from: Paths = setting(
        (), "All files of the simulation that --input is a part of. The part then comes out as within the whole."
    )


class UseConfig(Section):
    model: AbsolutePath | None = setting(None, "A model.pt to use. Default: the one that the other settings train.")
    output_path: AbsolutePath | None = setting(
        None, "The file to write. ApplyModel and Predict also take a folder, for a file per input. Short: --output."
    )
    overwrite: bool = setting(
        False, "Replace an output that sim2obs did not write, or that was changed since. Never an input.", hashed=False
    )
