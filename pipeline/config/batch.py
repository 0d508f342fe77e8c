"""Which simulations a batch adjusts."""

from pipeline.config.section import AbsolutePath, Section, setting


class BatchConfig(Section):
    simulations: AbsolutePath | None = setting(
        None, "For a batch: a folder tree of models and experiments, a glob within one, or a YAML list.", hashed=False
    )
    training_experiment: str | None = setting(
        None,
        "For a batch: the experiment to learn from. Default: historical, hist, esm-hist or evaluation.",
        hashed=False,
    )
    no_report: bool = setting(False, "For a batch: leave out the reports, the scores and the means.", hashed=False)
