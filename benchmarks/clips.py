"""Train the published networks (the VQGAN, the token model and TGANv2), and score them on held-out clips.

python -m benchmarks.clips --cases scenes,daily --families vqgan,frames,tgan

`daily` needs SIM2OBS_SHARED, the folder that holds data/daily_two_models. Each model's report has an animation.
"""

import argparse
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pipeline
from benchmarks.stored import save
from benchmarks.tasks import built, training_minutes
from pipeline.evaluation.records import read_record

COLUMNS = {
    "vqgan": ("explained_variance", "psnr", "ssim", "code_usage", "perplexity"),
    "frames": ("middle_rmse", "relative_rmse", "psnr", "ssim", "jsd_distance", "spectrum_distance", "frechet_distance"),
    "tgan": (
        "lag_correlation",
        "jsd_distance",
        "spectrum_distance",
        "frechet_distance",
        "kid",
        "nearest_training_clip",
    ),
}
PUBLISHED = {"frames": {"architecture": "tokens"}, "tgan": {"architecture": "lstm"}}
UNTRAINED = {"epochs": 1, "steps_per_epoch": 1, "lr": 1e-12}


def case_settings(case: str) -> dict[str, Any]:
    if case == "scenes":
        return {"scene_steps": 1024}
    if "SIM2OBS_SHARED" not in os.environ:
        raise SystemExit("Set SIM2OBS_SHARED to the folder that holds data/daily_two_models.")
    return {"obs": str(Path(os.environ["SIM2OBS_SHARED"], "data/daily_two_models/*CanESM2*"))}


def rows_of(family: str, settings: dict[str, Any]) -> Iterator[dict[str, object]]:
    def row(label: str, record: dict[str, Any], series: str, minutes: float | None = None) -> dict[str, object]:
        values = {key: record["estimates"][series].get(key, [None])[0] for key in COLUMNS[family]}
        return {"series": label, **values, "minutes": minutes}

    def scored(**more: Any) -> dict[str, Any]:
        return read_record(built(pipeline.Evaluate(family=family, **settings | more)).evaluation_path)

    if family == "frames":
        for decoding in ("top_k", "greedy"):
            yield row(f"frames, {decoding}", scored(decoding=decoding), "model")
    if family == "tgan":
        yield row("untrained", scored(**UNTRAINED), "model")
        # A second opinion, in the features of the radiative surrogate or, without fluxes, of a season classifier.
        task = {"labels": "season", "patch_size": 32} if "obs" in settings else {"domains": "obs"}
        extractor = built(pipeline.TrainSupervised(set=settings, **task, split_blocks=16, epochs=2)).model_path
        for label, more in (("untrained", UNTRAINED), ("tgan", {})):
            yield row(f"{label}, supervised features", record := scored(extractor=extractor, **more), "model")
        yield row("floor, supervised features", record, "floor")
    evaluation = built(pipeline.Report(family=family, **settings)).evaluation
    record = read_record(evaluation.evaluation_path)
    yield row(family, record, "model", training_minutes(evaluation.trained))
    for series in ("blend", "persistence", "round_trip", "floor", "reference"):
        if series in record["estimates"] and family != "vqgan":
            yield row(series, record, series)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--folder", type=Path, default=Path("runs/bench"))
    parser.add_argument("--cases", default="scenes,daily")
    parser.add_argument("--families", default=",".join(COLUMNS))
    parser.add_argument("--threads")
    args = parser.parse_args()
    for case in args.cases.split(","):
        settings = case_settings(case) | {"by_place": "no", "folder": args.folder, "threads": args.threads}
        for family in args.families.split(","):
            rows = rows_of(family, settings | PUBLISHED.get(family, {}))
            save(family, [{"case": case, **row} for row in rows], labels=2)


if __name__ == "__main__":
    main()
