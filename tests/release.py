"""Write what a release stores and offers, for test_released.py: python -m tests.release FOLDER"""

import inspect
import json
import shutil
import sys
import tempfile
from pathlib import Path

import luigi

import pipeline
from tests import release_of_files
from tests.families import CASES, train
from tests.helpers import build
from tests.test_search import plan_for, sweep

SMALL = {"variables": "cwp,lwp,iwp", "scene_size": 12, "scene_steps": 32, "labels": None, "until_epoch": 1}


def interface():
    """Each public name, with the settings or the methods that it has."""
    public = {name: getattr(pipeline, name) for name in pipeline.__all__}
    return {
        name: [key for key, _ in member.get_params()]
        if inspect.isclass(member) and issubclass(member, luigi.Task)
        else [key for key in getattr(member, "__dict__", {}) if not key.startswith("_")]
        for name, member in public.items()
    }


def small_runs(folder):
    for case in CASES:
        yield (
            case,
            train(case, folder, **SMALL | ({"segmentation_consistency_lambda": 0} if case == "reference" else {})),
        )


def main(out):
    out.mkdir(parents=True)
    (out / "interface.json").write_text(json.dumps(interface(), separators=(",", ":")).replace("],", "],\n") + "\n")
    with tempfile.TemporaryDirectory() as folder:
        runs = dict(small_runs(folder))
        tuned = runs["consistency"]
        runs["calibrated"] = build(pipeline.CalibrateConsistency(set=tuned.given.values))
        runs["quantile"] = build(pipeline.FitQuantileMapping(set=runs["cyclegan"].given.values))
        shutil.copy(runs["cyclegan"].data.store_path, out / "store.h5")
        shutil.copy(runs["cyclegan"].run_folder.state, out / "state.pt")
        for case, task in runs.items():
            shutil.copy(task.model_path, out / f"{case}.pt")
        swept = sweep(plan_for(Path(folder) / "sweep", num_samples=3))
        swept.write(out / "ledger.json")
    release_of_files.main(out)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
