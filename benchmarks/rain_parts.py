"""A pooled model of one variable is a network and then a spectral filter. This runs each without the other."""

from dataclasses import replace
from pathlib import Path

import numpy as np

import pipeline
from benchmarks import referee
from benchmarks.tasks import built
from pipeline.config.translation import TranslationConfig
from pipeline.datasets.marginals import Marginals
from pipeline.datasets.source import Fields, Source, batches
from pipeline.datasets.store import WHOLE, Store
from pipeline.datasets.transforms import sample_cells
from pipeline.models.model_file import read_model
from pipeline.models.translation.calibration import Calibration, fit_calibration
from pipeline.models.translation.chain import Chain, Stage
from pipeline.models.translation.refining import Calibrating


def with_parts_left_out(case: Path, work: Path, seed: int) -> dict[str, referee.Fields]:
    """The translations of the test file. Each is calibrated anew, on the steps that the whole model was."""
    training = built(pipeline.TrainCycleGAN(sim=case / "sim.nc", obs=case / "obs.nc", folder=work, seed=seed))
    test = built(pipeline.PrepareData(sim=case / "sim_test.nc", obs=case / "obs_test.nc", folder=work))
    whole, config = read_model(training.model_path).translator, TranslationConfig(noise_seed=seed)
    rules, scores, network, _ = whole.stages
    variants = {
        "the network alone": ([scores, network], False),
        "the filter alone": ([scores], True),
        "the filter alone, ties broken at random": ([replace(scores, spreads_ties=True)], True),
    }
    with Store(training.data.store_path) as store, Store(test.store_path) as held_out:
        split = WHOLE if store.source("sim", WHOLE).timeline.is_dated else "train"
        sim, obs, given = store.source("sim", split), store.source("obs", split), held_out.source("sim", WHOLE)
        as_in_file = referee.load(case / "sim_test.nc", ["pr"])["pr"]
        np.testing.assert_allclose(given.read(0, given.shape[0]).values[:, 0], as_in_file, rtol=1e-5)
        adapted = {}
        for name, (stages, filtered) in variants.items():
            calibrating = Calibrating({"sim2obs": _calibration(whole, stages, sim, obs, filtered)})
            translated = replace(whole, stages=[rules, *stages, calibrating]).translate(given, config)
            adapted[name] = {"pr": np.concatenate([values[:, 0] for _, values in translated])}
    return adapted


def _calibration(whole: Chain, stages: list[Stage], sim: Source, obs: Source, filtered: bool) -> Calibration:
    source, job = sim, whole.job(sim, TranslationConfig(keep_signal=False))
    for stage in stages:
        source = stage.planned(source, job).forward(source, job)
    scores = np.concatenate([fields.values for fields in batches(source)])

    def of_steps(fields: Fields) -> np.ndarray:
        return scores[fields.start : fields.start + len(fields.values)]

    if filtered:
        return fit_calibration(of_steps, sim, obs, whole.transforms, "obs")
    return Calibration(Marginals.fit(sample_cells([scores], scores.size)), gains=None)
