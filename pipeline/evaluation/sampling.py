"""Score a sampler, beside clips that are drawn from the training split."""

import numpy as np

from pipeline.config.generation import SamplingConfig
from pipeline.evaluation.clip_sets import ClipSets, Testbed
from pipeline.evaluation.features import BATCH
from pipeline.models.protocols import Denoiser, Sampler


def score_sampler(sampler: Sampler, testbed: Testbed, config: SamplingConfig) -> ClipSets:
    shape = sampler.clips
    real = testbed.clips(shape)
    batches = range(0, len(real.values), BATCH)
    made = np.concatenate([sampler.sample(config, shape, real.classes[i : i + BATCH], i) for i in batches])
    made[np.isnan(real.values)] = np.nan  # the edge of a gap looks like texture, so both sets get the same
    sets = ClipSets(
        testbed,
        shape,
        {"model": made, "floor": testbed.clips(shape, "train", len(made)).values, "reference": real.values},
    )
    sets.add_field_scores()
    denoised = {}
    if isinstance(sampler, Denoiser) and testbed.split == "test":
        for level in testbed.config.denoising_levels:
            fields = sampler.denoise(real.values[:, 0], real.classes, level, np.random.default_rng(config.noise_seed))
            denoised[f"denoising_frechet_distance/{level:g}"] = fields[:, None]
    sets.add("model", {key: found["frechet_distance"] for key, found in sets.add_feature_scores(denoised).items()})
    if testbed.split == "test":
        sets.add_nearest_training_clip()
    for name in ("model", "floor"):
        own = sets.scores[name]
        own["lag_distance"] = abs(own["lag_correlation"] - sets.scores["reference"]["lag_correlation"])
        own["score"] = -float(np.nansum([np.sqrt(own["jsd_distance"]), own["spectrum_distance"], own["lag_distance"]]))
    return sets
