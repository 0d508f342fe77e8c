"""Train a class-conditional consistency model on real digits, and let a supervised model name its samples.

pip install -e '.[bench]'
python -m benchmarks.digit_samples
"""

import argparse
from pathlib import Path

import pipeline
from benchmarks.digits import RESNET9, digits
from benchmarks.stored import save
from benchmarks.tasks import built, training_minutes
from pipeline.evaluation.records import read_record

SAMPLES = 2000
TRUNCATED = {
    "stage": "truncated",
    "epochs": 3,
    "lr": 2e-4,
    "ratio_levels": 1,
    "tuning": {"epochs": 6, "lr": 5e-4, "ratio_levels": 4},
}
SCORES = ("frechet_distance", "kid", "precision", "recall", "denoising_frechet_distance/1")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--folder", type=Path, default=Path("runs/bench/digits"))
    parser.add_argument("--threads")
    args = parser.parse_args()
    data = {"obs": digits(args.folder), "folder": args.folder, "threads": args.threads}
    judged = built(pipeline.Evaluate(family="supervised", **data, **RESNET9, width=24))
    judge, its_accuracy = judged.model_path, read_record(judged.evaluation_path)["scores"]["accuracy"]
    rows = []
    for stage in ("tuning", "truncated"):
        settings = data | {"family": "consistency", "config": "digits"} | ({} if stage == "tuning" else TRUNCATED)
        for steps, mid_t in ((1, ()), (2, (0.821,))):
            evaluation = built(pipeline.Evaluate(**settings, mid_t=mid_t, extractor=judge, test_samples=1000))
            record = read_record(evaluation.evaluation_path)
            samples = pipeline.load(evaluation.model_path).sample(count=SAMPLES, mid_t=mid_t)
            named = pipeline.load(judge).predict(samples.drop_vars("label"))["predicted_label"]
            right = float((named.values == samples["label"].values).mean())
            built(pipeline.Sample(**settings, mid_t=mid_t, count=60, output_path=args.folder / f"{stage}-{steps}.png"))
            scores = {key: record["scores"][key] for key in SCORES} | {"minutes": training_minutes(evaluation.trained)}
            rows.append({"stage": stage, "steps": str(steps), "right": right, **scores})
    floor = {key: record["estimates"]["floor"].get(key, [None])[0] for key in SCORES}
    save("digit_samples", [*rows, {"stage": "real digits", "steps": "", "right": its_accuracy, **floor}], labels=2)


if __name__ == "__main__":
    main()
