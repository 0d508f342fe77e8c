"""From a model file and a store to scores."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pipeline.config.evaluation import EvaluationConfig
from pipeline.config.generation import UsageConfig
from pipeline.config.runtime import RuntimeConfig
from pipeline.evaluation.records import arrays_path, maps_path, write_record
from pipeline.evaluation.trial import score_trial, training_scores, write_vector
from pipeline.training.device import select_device


def validate(
    model_path: Path,
    store_path: Path,
    usage: UsageConfig,
    runtime: RuntimeConfig,
    steps: int | None,
    *,
    history_path: Path,
    epoch: int,
    metrics_path: Path,
    jsd_path: Path,
    fingerprint: str,
) -> None:
    """Score on up to `steps` of the validation split, and add the losses that training had at `epoch`."""
    scores, vector = score_trial(model_path, store_path, usage, runtime, steps)
    trained = training_scores(history_path, epoch)
    scores["duration"] += trained.pop("seconds")
    metrics_path.unlink(missing_ok=True)  # it vouches for both files, so it goes first and comes last
    if vector is not None:
        write_vector(jsd_path, vector)
    write_record(metrics_path, trained | scores, fingerprint)


def evaluate(
    model_path: Path,
    store_path: Path,
    usage: UsageConfig,
    config: EvaluationConfig,
    runtime: RuntimeConfig,
    *,
    surrogate: Path | None,
    scenario: Path | None,
    data_settings: Mapping[str, Any] | None,
    path: Path,
    fingerprint: str,
) -> None:
    """Score on the test split. `data_settings` are the store's, where the model may have learned from others."""
    # These are slow to import, and a sweep's trials do without them.
    from pipeline.evaluation.by_place.assessment import write_dataset
    from pipeline.evaluation.final import Evaluation, write_arrays

    evaluation = Evaluation(usage, config, select_device(runtime), surrogate, scenario)
    record, arrays, maps = evaluation.of(model_path, store_path)
    trained_on = record["model"]["settings"]
    record["data"]["as_trained"] = all(trained_on.get(key) == value for key, value in (data_settings or {}).items())
    path.unlink(missing_ok=True)  # it vouches for the other files, so it goes first and comes last
    write_arrays(arrays_path(path), arrays)
    if maps is not None:
        write_dataset(maps_path(path), maps)
    write_record(path, record, fingerprint)


def gain_on_test(
    pairs: Sequence[Sequence[tuple[Path, Path]]],
    metric: str,
    mode: str,
    usage: UsageConfig,
    config: EvaluationConfig,
    runtime: RuntimeConfig,
) -> dict[str, Any] | None:
    """Of the second model in each pair over the first. A model is given as its file and its store."""
    from pipeline.evaluation.gain import gain_of, tested

    device = select_device(runtime)
    scored = ([tested(*files, metric, usage, config, device) for files in pair] for pair in pairs)
    return gain_of([(base, rival) for base, rival in scored], 1 if mode == "max" else -1, config.confidence)
