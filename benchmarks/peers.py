"""Score xsdba on the cases of benchmarks.quality. If that has trained on the scenes, also draw them.

pip install -e '.[bench]'
OMP_NUM_THREADS=1 python -m benchmarks.peers
"""

import argparse
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from PIL import Image

import pipeline
from benchmarks import classical
from benchmarks.cases import case_folder
from benchmarks.quality import SCORES, load, refereed
from benchmarks.referee import Fields
from benchmarks.stored import by_seed, save
from benchmarks.tasks import built
from pipeline.datasets.store import Store

POOLED = {"xsdba quantile mapping": classical.quantile_mapping, "xsdba MBCn": classical.mbcn}
BY_CELL = {"xsdba quantile mapping, by cell": "EmpiricalQuantileMapping", "xsdba scaling, by cell": "Scaling"}
PICTURE = Path(__file__).parent.parent / "docs" / "comparison.png"


def with_our_rules(case: Path, fields: Fields) -> Fields:
    """The last stage of a sim2obs translation: bounds, cwp = lwp + iwp, and no droplets under a clear sky."""
    data = built(pipeline.PrepareData(sim=case / "sim.nc", obs=case / "obs.nc", folder=case / "work-quantile0"))
    with Store(data.store_path) as store:
        names, physics = store.schema.names, store.transforms.physics
    imposed = physics.impose(np.stack([fields[name] for name in names], axis=1), "obs")
    return dict(zip(names, imposed.swapaxes(0, 1), strict=True))


def translations(case: Path) -> Iterator[tuple[str, Fields, Counter]]:
    sides = [load(case, name) for name in ("sim", "obs", "sim_test")]
    for name, method in (BY_CELL if "pr" in sides[0] else POOLED).items():
        seconds = Counter()
        if name in BY_CELL:
            yield name, classical.by_cell(method, *sides, seconds), seconds
        else:
            yield name, (adapted := classical.adjust(method, *sides, seconds)), seconds
            yield f"{name}, with our rules", with_our_rules(case, adapted), seconds


def draw(columns: dict[str, Fields], path: Path) -> None:
    """The first test tile, and under it the dependence of two variables over all tiles."""
    figure = Figure(figsize=(2 * len(columns) + 0.8, 6), layout="constrained")
    axes = figure.subplots(3, len(columns), sharey="row")
    for (title, fields), (water, radius, joint) in zip(columns.items(), axes.T, strict=True):
        water.set_title(title, fontsize=10)
        images = [
            water.imshow(fields["cwp"][0], norm=PowerNorm(0.5, 0, 500), cmap="cividis", origin="lower"),
            radius.imshow(fields["cerl"][0], vmin=0, vmax=20, cmap="cividis", origin="lower"),
        ]
        for ax in (water, radius):
            ax.set(xticks=[], yticks=[])
        edges = np.geomspace(1, 500, 49), np.linspace(5, 22, 49)
        share = 100 * np.histogram2d(fields["lwp"].ravel(), fields["cerl"].ravel(), edges)[0].T / fields["lwp"].size
        images.append(joint.pcolormesh(*edges, share, norm=PowerNorm(0.5, 0, 0.3), cmap="Blues"))
        joint.set(xscale="log", xlabel="liquid water (g m⁻²)", box_aspect=1)
    axes[2, 0].set_ylabel("droplet radius (µm)")
    for row, image, label in zip(
        axes, images, ("cloud water (g m⁻²)", "droplet radius (µm)", "cells (%)"), strict=True
    ):
        figure.colorbar(image, ax=row, label=label, pad=0.01, aspect=12, shrink=0.9)
    figure.suptitle(
        "Synthetic scenes: one held-out tile of 64 × 64 cells, and the dependence over all tiles", fontsize=10
    )
    figure.savefig(path, dpi=90)
    Image.open(path).convert("RGB").quantize(256).save(path, optimize=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--folder", type=Path, default=Path("runs/bench"))
    parser.add_argument("--cases", default="scenes,forecast,climate")
    args = parser.parse_args()
    for name in args.cases.split(","):
        case, shown = case_folder(args.folder, name), {}
        for method, adapted, seconds in translations(case):
            scores = refereed(case, adapted) | {"cpu_seconds": seconds.total()}
            save("pooled", [{"case": name, "method": method, **by_seed([scores], SCORES)}], labels=2)
            shown[method.removesuffix(", with our rules")] = adapted
        if name == "scenes":
            floor = by_seed([refereed(case, load(case, "obs"))], SCORES)
            save("pooled", [{"case": name, "method": "other observations, input ignored", **floor}], labels=2)
        if name == "scenes" and (case / "cyclegan0.nc").exists():
            ends = {"sim2obs CycleGAN": load(case, "cyclegan0"), "observed (another day)": load(case, "obs_test")}
            draw({"simulated": load(case, "sim_test"), **shown, **ends}, PICTURE)


if __name__ == "__main__":
    main()
