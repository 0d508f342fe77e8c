"""Train the reference study's recipe on the synthetic scenes, and let the referee score it along the way.

    python -m benchmarks.reference --recipe "within the study's ranges"

It takes up to three hours on one core, and ends when twenty epochs have brought no gain.
After any stop, the same command goes on.
"""

import argparse
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

import pipeline
from benchmarks import stored
from benchmarks.cases import case_folder
from benchmarks.quality import load, refereed
from benchmarks.stored import save
from benchmarks.tables import ROOT
from benchmarks.tasks import built
from pipeline.evaluation.trial import training_scores

# The study's batch of 800 takes several seconds a step on a CPU.
FOR_A_CPU = {"batch_size": 16, "steps_per_epoch": 250, "surrogate": {"epochs": 3, "steps_per_epoch": 250}}
LENGTH = {"epochs": 96, "snapshot_every": 8}
RECIPES = {
    "the preset": LENGTH,
    "within the study's ranges": LENGTH | {"water_path_lambda": 1e-5, "clr": True, "n_critic": 1},
}
SCORES = ("jsd", "emd", "joint", "spectrum", "kept", "closure")


def scored(case: Path, model: Path) -> dict[str, float]:
    output = case / "reference.nc"
    output.unlink(missing_ok=True)
    built(pipeline.ApplyModel(model=model, input_path=case / "sim_test.nc", output_path=output, threads=1))
    return {key: value for key, value in refereed(case, load(case, output.stem)).items() if key in SCORES}


def draw_curves(recipe: str, history: Path) -> None:
    """Of this run, beside the stored ones."""
    save("reference_curves", [{"recipe": recipe, "jsd": pd.read_csv(history)["validation_score"].tolist()}])
    figure = Figure(figsize=(6.5, 3), layout="constrained")
    ax = figure.subplots()
    for row in stored.load("reference_curves"):
        ax.plot(range(1, len(row["jsd"]) + 1), row["jsd"], label=row["recipe"])
    ax.axhline(0, color="grey", linestyle=":", label="the simulation")
    ax.axhline(1, color="grey", linestyle="--", label="a perfect match")
    ax.set(xlabel="epoch", ylabel="JSD improvement (validation)")
    figure.legend(loc="outside upper center", ncols=4, frameon=False, fontsize="small")
    figure.savefig(ROOT / "docs" / "reference.png", dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--folder", type=Path, default=Path("runs/bench"))
    parser.add_argument("--recipe", default="the preset", choices=list(RECIPES))
    args = parser.parse_args()

    case = case_folder(args.folder, "scenes")
    settings = {"sim": case / "sim.nc", "obs": case / "obs.nc", "folder": case / "work-reference"}
    run = built(pipeline.TrainCycleGAN(config="reference", set=FOR_A_CPU | RECIPES[args.recipe], threads=1, **settings))
    folder = run.step.run_folder
    draw_curves(args.recipe, folder.history)
    for epoch in range(1, folder.epochs_done() + 1):
        if folder.snapshot(epoch).exists():
            row = {"minutes": training_scores(folder.history, epoch)["seconds"] / 60}
            save(
                "reference",
                [{"recipe": args.recipe, "epoch": str(epoch)} | row | scored(case, folder.snapshot(epoch))],
                2,
            )
    chosen = scored(case, run.step.model_path)
    save("reference", [{"recipe": args.recipe, "epoch": "best on validation data"} | chosen], 2)


if __name__ == "__main__":
    main()
