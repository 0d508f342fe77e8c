"""Compare sim2obs with xsdba on the synthetic exam scenes, as scored by the referee.

    pip install -e '.[bench]'
    python -m benchmarks.peers --folder /tmp/peers

Prints a Markdown table and saves a picture. Results and their CPU seconds stay in the folder, so a second run
repeats only what has changed.
"""

import argparse
import contextlib
import json
import sys
import time
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path

import luigi
import numpy as np
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from PIL import Image

import pipeline
from benchmarks import classical, exam_scenes, referee
from benchmarks.referee import CLOUD, Fields
from pipeline.files import atomic, digest

COLUMNS = ("jsd", "emd", "joint", "spectrum", "kept", "tail", "closure")
PEERS = {"xsdba quantile mapping": classical.quantile_mapping, "xsdba MBCn": classical.mbcn}
OURS = {
    "sim2obs quantile mapping": ("quantile", pipeline.FitQuantileMapping),
    "sim2obs CycleGAN": ("cyclegan", pipeline.TrainCycleGAN),
}


class Case:
    """The scenes of one size and seed, and what each method has made of them."""

    def __init__(self, folder: Path, tiles: int, test_tiles: int, seed: int) -> None:
        self.folder = folder.resolve() / f"scenes-{tiles}-{test_tiles}-{seed}"
        self._clock = self.folder / "seconds.json"
        if not self._clock.exists():
            exam_scenes.write(self.folder, tiles, seed, test_tiles=test_tiles)
            self._clock.write_text("{}")

    def load(self, name: str) -> Fields:
        return referee.load(self.folder / f"{name}.nc", CLOUD)

    def peer(self, method: classical.Method) -> tuple[Fields, float]:
        recipe = digest(Path(classical.__file__).read_text(), version("xsdba"))
        path = self.folder / f"{method.__name__}-{recipe}.npz"
        if not path.exists():
            inputs = [self.load(name) for name in ("sim", "obs", "sim_test")]
            with atomic(path) as aside, self._timed(path):
                np.savez(aside, **classical.adjust(method, *inputs))
        return dict(np.load(path)), self._seconds(path)

    def ours(self, family: str, trainer: type[luigi.Task], threads: int) -> tuple[Fields, float]:
        """Default settings. The seconds cover preparing, training and applying."""
        sim, obs, test, output = (str(self.folder / f"{name}.nc") for name in ("sim", "obs", "sim_test", family))
        settings = {"sim": sim, "obs": obs, "folder": str(self.folder / "work"), "threads": threads}
        apply = pipeline.ApplyModel(**settings, family=family, input_path=test, output_path=output)
        tasks = [pipeline.PrepareData(**settings), trainer(**settings), apply]
        for task in tasks:
            if not task.complete():
                with contextlib.redirect_stdout(sys.stderr), self._timed(task.target_paths()[0]):
                    luigi.build([task], local_scheduler=True)
                    if not task.complete():
                        raise SystemExit(f"{task.task_family} failed.")
        return self.load(family), sum(self._seconds(task.target_paths()[0]) for task in tasks)

    @contextlib.contextmanager
    def _timed(self, made: Path) -> Iterator[None]:
        started = time.process_time()
        yield
        self._clock.write_text(
            json.dumps(json.loads(self._clock.read_text()) | {str(made): time.process_time() - started})
        )

    def _seconds(self, made: Path) -> float:
        return json.loads(self._clock.read_text()).get(str(made), np.nan)


def table_row(name: str, scores: dict[str, float], seconds: float | None) -> str:
    cells = [f"{scores[key]:.1f}" if key == "closure" else f"{scores[key]:.3f}" for key in COLUMNS]
    return f"| {' | '.join([name, *cells, '' if seconds is None else f'{seconds:.0f}'])} |"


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
    parser.add_argument("--folder", type=Path, required=True, help="where scenes, models and results are kept")
    parser.add_argument("--tiles", type=int, default=512, help="training tiles of each side")
    parser.add_argument("--test-tiles", type=int, default=512)
    parser.add_argument("--seed", type=int, default=0, help="of the scenes")
    parser.add_argument("--threads", type=int, default=1, help="for sim2obs; xsdba uses one")
    parser.add_argument("--peers-only", action="store_true", help="run only xsdba, and draw nothing")
    parser.add_argument("--picture", type=Path, default=Path(__file__).parent.parent / "docs" / "comparison.png")
    args = parser.parse_args()

    case = Case(args.folder, args.tiles, args.test_tiles, args.seed)
    results = {name: case.peer(method) for name, method in PEERS.items()}
    if not args.peers_only:
        results |= {name: case.ours(*how, args.threads) for name, how in OURS.items()}

    sim, obs = case.load("sim_test"), case.load("obs_test")
    print(f"| Method | {' | '.join(COLUMNS)} | CPU s |\n|---|{'---:|' * (len(COLUMNS) + 1)}")
    for name, (adapted, seconds) in results.items():
        print(table_row(name, referee.score(sim, obs, adapted), seconds), flush=True)
    if args.tiles >= args.test_tiles:
        other = {name: field[: args.test_tiles] for name, field in case.load("obs").items()}
        print(table_row("other observations, input ignored", referee.score(sim, obs, other), None))
    if not args.peers_only:
        shown = {name: results[name][0] for name in (*PEERS, "sim2obs CycleGAN")}
        draw({"simulated": sim, **shown, "observed (another day)": obs}, args.picture)


if __name__ == "__main__":
    main()
