"""What is scored, and how sure the scores are made."""

from pipeline.config.section import AbsolutePath, Section, setting


class ValidationConfig(Section):
    validation_steps: int | None = setting(
        1024, "Most time steps of the validation split that a trial is scored on. null scores all.", ge=1
    )


class EvaluationConfig(Section):
    resamples: int = setting(100, "Bootstrap resamples behind each interval.", ge=20, le=10_000)
    confidence: float = setting(0.95, "Confidence level of the intervals.", ge=0.5, lt=1)


class SavedModelChoice(Section):
    model: AbsolutePath | None = setting(None, "A model file to score. Default: the model that the settings describe.")


class SweepChoice(Section):
    sweep: str | None = setting(None, "A finished sweep to report on: its name, or its folder.")
