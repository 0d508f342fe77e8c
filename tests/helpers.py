"""Ways to run the product as its users do."""

import os
import subprocess
import sys
from pathlib import Path

import luigi

import pipeline
from pipeline.models.families import FAMILIES
from pipeline.tasks.base import task_for
from pipeline.workflow.step import Step

ROOT = Path(__file__).resolve().parent.parent
QUICK_START = ROOT / "tests" / "quick_start"
TRAINERS = {name: getattr(pipeline, family.task) for name, family in FAMILIES.items()}
TINY_DATA = {"scene_steps": 32, "scene_size": 16}
TINY_TRAINING = {"epochs": 2, "steps_per_epoch": 3, "batch_size": 4, "patch_size": 8, "df_gen": 4, "df_disc": 4}
TINY = TINY_DATA | TINY_TRAINING | {"threads": 1}
TINY_SUPERVISED = {key: value for key, value in TINY.items() if not key.startswith("df_")} | {"width": 4}
TINY_GENERATIVE = TINY_SUPERVISED | {"variables": "cwp,lwp,iwp"}
TINY_CONSISTENCY = TINY_GENERATIVE | {"warmup_steps": 0, "lr": 1e-2}
TINY_CLIPS = TINY_GENERATIVE | {"split_blocks": 4, "validation_share": 0.25, "test_share": 0.25}
TINY_VQGAN = TINY_CLIPS | {
    "codes": 16,
    "z_channels": 4,
    "df_disc": 2,
    "gan_start": 0.5,
    "revive_after": 1,
    "warmup_steps": 0,
}
TINY_FRAMES = TINY_CLIPS | {
    "architecture": "tokens",
    "width": 8,
    "heads": 2,
    "blocks": 1,
    "clip_length": 5,
    "vqgan": {"width": 4, "codes": 16, "z_channels": 4, "patch_size": 8, "revive_after": 1, "steps_per_epoch": 10},
}
TINY_TGAN = {key: value for key, value in TINY_CLIPS.items() if key != "width"} | {
    "architecture": "lstm",
    "clip_length": 4,
    "lstm_width": 4,
    "latent_size": 4,
    "df_gen": 2,
    "df_disc": 2,
    "multipliers": "2,1",
    "frame_thinning": "2",
    "disc_layers": 1,
}
TINY_MOTION = TINY_CLIPS | {"width": 8, "blocks": 1, "lr": 3e-2}
TINY_FIELD = {
    key: value
    for key, value in TINY_TGAN.items()
    if key not in ("architecture", "lstm_width", "latent_size", "multipliers")
} | {"lr": 3e-2}


def build(task):
    """Run `task` in this process, raise what made it fail, and return it. A task's run will do too."""
    task = task_for(task) if isinstance(task, Step) else task
    failures = []
    handler = luigi.Task.event_handler(luigi.Event.FAILURE)(lambda _, error: failures.append(error))
    try:
        luigi.build([task], local_scheduler=True)
    finally:
        luigi.Task.remove_event_handler(luigi.Event.FAILURE, handler)
    if failures:
        raise failures[0]
    assert task.complete()
    return task


def command(task, *flags, **settings):
    as_flags = [part for key, value in settings.items() for part in (f"--{key.replace('_', '-')}", str(value))]
    return [sys.executable, "-m", "luigi", "--module", "pipeline", task, "--local-scheduler", *as_flags, *flags]


def environment(**extra):
    return os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), str(QUICK_START)])} | extra


def run_cli(task, *flags, cwd, env=None, **settings):
    """Run `task` from the command line in the folder `cwd`."""
    return subprocess.run(
        command(task, *flags, **settings),
        cwd=cwd,
        env=environment(**env or {}),
        capture_output=True,
        text=True,
        timeout=600,
        check=False,
    )
