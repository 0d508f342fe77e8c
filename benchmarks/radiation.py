"""The surrogate's skill on the built-in scenes, and what radiative consistency gains and costs.

    python -m benchmarks.radiation --weights 0,0.3,1

The scenes' own formula gives the true radiation of a translation, so the surrogate need not judge its own pupil.
"""

import argparse
from pathlib import Path

import numpy as np

import pipeline
from benchmarks.stored import save
from benchmarks.tasks import built
from pipeline.config.quantities import RADIATIVE_EFFECTS
from pipeline.config.translation import TranslationConfig
from pipeline.datasets.scenes import fluxes_of
from pipeline.datasets.store import Store
from pipeline.evaluation.records import read_record
from pipeline.models.model_file import read_model

SCORES = ("radiative_error", "jsd", "joint", "spectrum", "kept", "two_sample_accuracy")


def true_error(task: pipeline.Evaluate) -> float:
    """RMS over both radiative effects, in W m⁻²."""
    squares = []
    with Store(task.data.store_path) as store:
        translator = read_model(task.model_path).translator
        for fields, translated in translator.translate(store.source("sim", "test"), TranslationConfig()):
            clouds = (dict(zip(store.schema.names, x.swapaxes(0, 1), strict=True)) for x in (fields.values, translated))
            before, after = (fluxes_of(cloud, fields.latitude) for cloud in clouds)
            squares += [(after[a] - after[b] - before[a] + before[b]) ** 2 for a, b in RADIATIVE_EFFECTS.values()]
    return float(np.sqrt(np.concatenate(squares).mean()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--folder", type=Path, default=Path("runs/bench/radiation"))
    parser.add_argument("--weights", default="0,0.3,1")
    parser.add_argument("--threads")
    args = parser.parse_args()
    shared = {"folder": args.folder, "threads": args.threads}

    surrogate = built(pipeline.Evaluate(**shared, family="supervised", targets="radiation", suffix="surrogate"))
    found = read_record(surrogate.evaluation_path)["estimates"]
    keys = [f"{score}/{name}" for score in ("r2", "rmse") for name in (*RADIATIVE_EFFECTS, "clt")]
    names = {"model": "the surrogate", "baseline": "linear regression"}
    save(
        "surrogate", [{"method": name} | {key: found[series][key][0] for key in keys} for series, name in names.items()]
    )

    rows = []
    for weight in args.weights.split(","):
        task = built(pipeline.Evaluate(**shared, segmentation_consistency_lambda=weight, radiation=True))
        scores = read_record(task.evaluation_path)["scores"]
        rows.append({"weight": weight, "true_error": true_error(task)} | {key: scores[key] for key in SCORES})
    save("radiation", rows)


if __name__ == "__main__":
    main()
