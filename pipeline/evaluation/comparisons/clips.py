"""Score a model of one domain by what it does: it draws samples, fills gaps, or encodes fields."""

from collections.abc import Sequence

import numpy as np

from pipeline.config.generation import FillingConfig, SamplingConfig, UsageConfig
from pipeline.evaluation.bootstrap import SeriesScores, bootstrap, difference, merged_blocks, resampled_sum
from pipeline.evaluation.comparisons.clip_sets import ClipSets, HeldOutClips
from pipeline.evaluation.comparisons.features import BATCH
from pipeline.evaluation.comparisons.gaps import filled_gaps
from pipeline.metrics.distances import improvement, mean_of_defined, ratio
from pipeline.metrics.reconstruction import (
    codebook_scores,
    peak_signal_to_noise,
    squared_errors,
    structural_similarity,
)
from pipeline.models.model_file import ModelFile
from pipeline.models.protocols import Autoencoder, Denoiser, Filler, Sampler

AT_ONCE = 8  # clips
SSIM_CLIPS = 64


def score_clips(model: ModelFile, operation: str, held_out: HeldOutClips, usage: UsageConfig) -> ClipSets:
    if operation == "sample":
        return score_sampler(model.sampler, held_out, SamplingConfig.among(usage.plain()))
    if operation == "fill":
        return score_filler(model.filler, held_out, FillingConfig.among(usage.plain()))
    return score_autoencoder(model.autoencoder, held_out)


def score_sampler(sampler: Sampler, held_out: HeldOutClips, config: SamplingConfig) -> ClipSets:
    shape = sampler.clips
    real = held_out.clips(shape)
    config.require_baseline_among(sampler.baselines)
    made = {}
    for name in ("model", *sampler.baselines):
        method = config if name == "model" else config.model_copy(update={"instead": name})
        batches = range(0, len(real.values), BATCH)
        made[name] = np.concatenate([sampler.sample(method, shape, real.classes[i : i + BATCH], i) for i in batches])
        made[name][np.isnan(real.values)] = np.nan  # the edge of a gap looks like texture, so all sets get the same
    floor = held_out.clips(shape, "train", len(real.values)).values
    sets = ClipSets(held_out, shape, made | {"floor": floor, "reference": real.values})
    sets.add_field_scores()
    denoised = {}
    if isinstance(sampler, Denoiser) and held_out.split == "test":
        times = held_out.store.source(shape.domain, "test").timeline.take(real.starts)
        for level in held_out.config.denoising_levels:
            rng = np.random.default_rng(config.noise_seed)
            fields = sampler.denoise(real.values[:, 0], real.classes, level, rng, times)
            denoised[f"denoising_frechet_distance/{level:g}"] = fields[:, None]
    sets.add("model", {key: found["frechet_distance"] for key, found in sets.add_feature_scores(denoised).items()})
    if held_out.split == "test":
        sets.add_nearest_training_clip()
    for name in (*made, "floor"):
        own = sets.scores[name]
        own["lag_distance"] = abs(own["lag_correlation"] - sets.scores["reference"]["lag_correlation"])
        own["score"] = -float(np.nansum([np.sqrt(own["jsd_distance"]), own["spectrum_distance"], own["lag_distance"]]))
    return sets


def score_autoencoder(autoencoder: Autoencoder, held_out: HeldOutClips) -> ClipSets:
    shape, periodic = held_out.whole_maps(autoencoder.clips)
    real = held_out.clips(shape).values
    made, counts = _round_trip(autoencoder, real, periodic)
    floor = held_out.clips(shape, "train", len(real)).values
    sets = ClipSets(held_out, shape, {"model": made, "floor": floor, "reference": real})
    _add_errors(sets, ["model"])
    sets.add("model", codebook_scores(counts) | {"score": sets.scores["model"]["explained_variance"]})
    sets.add_field_scores()
    sets.add_feature_scores(side=held_out.config.extractor_patch)
    return sets


def score_filler(filler: Filler, held_out: HeldOutClips, config: FillingConfig) -> ClipSets:
    """The scores of a filler on the longest gaps that it learned. The given frames are left out of every score."""
    shape, periodic = held_out.whole_maps(filler.clips)
    real, between = held_out.clips(shape), slice(1, -1)
    ends, truth = real.values[:, [0, -1]], real.values[:, between]
    fillings = {"model": config} | {name: FillingConfig.parse({"instead": name}) for name in filler.baselines[1:]}
    series = filled_gaps(filler, held_out, shape, real, fillings) | baselines(ends, shape.length - 2)
    if isinstance(filler, Autoencoder):
        series["round_trip"] = _round_trip(filler, truth, periodic)[0]
    unknown = np.isnan(truth) | np.isnan(ends).any(axis=1, keepdims=True)  # to one of the methods, and so to all
    series["reference"] = truth
    series = {name: np.where(unknown, np.float32("nan"), each) for name, each in series.items()}
    sets = ClipSets(held_out, shape, series | {"floor": held_out.clips(shape, "train", len(ends)).values[:, between]})
    methods = [name for name in series if name != "reference"]
    _add_errors(sets, methods)
    for name in methods:
        sets.add(name, {"score": float(improvement(*(sets.scores[each]["relative_rmse"] for each in (name, "blend"))))})
    _add_difference(sets, merged_blocks(real.starts // shape.length))
    sets.add_field_scores()
    sets.add_feature_scores(side=held_out.config.extractor_patch)
    if held_out.split == "test":
        sets.add_nearest_training_clip(between)
    sets.arrays["ends"] = ends[:1]
    return sets


def baselines(ends: np.ndarray, missing: int) -> dict[str, np.ndarray]:
    share = np.linspace(0, 1, missing + 2, dtype="f4")[1:-1, None, None, None]
    return {
        "blend": (1 - share) * ends[:, :1] + share * ends[:, 1:],
        "persistence": ends[:, :1].repeat(missing, axis=1),
    }


def _round_trip(autoencoder: Autoencoder, clips: np.ndarray, periodic: bool) -> tuple[np.ndarray, np.ndarray]:
    maps = clips.reshape(-1, *clips.shape[2:])
    made, counts = zip(
        *(autoencoder.round_trip(maps[i : i + AT_ONCE], periodic) for i in range(0, len(maps), AT_ONCE)), strict=True
    )
    return np.concatenate(made).reshape(clips.shape), np.sum(counts, axis=0)


def _variance(sets: ClipSets) -> np.ndarray:
    return np.nanvar(sets.sets["reference"], axis=(0, 1, 3, 4), dtype="f8")


def _relative_rmse(errors: np.ndarray, variance: np.ndarray) -> float:
    """`errors` is (2, frames, variables). Each variable's RMSE over its spread, and then their mean."""
    return mean_of_defined(np.sqrt(ratio(ratio(*errors.sum(axis=1)), variance)))


def _middle(errors: np.ndarray) -> np.ndarray:
    """The one or two frames that are furthest from both ends."""
    return errors[:, (errors.shape[1] - 1) // 2 : errors.shape[1] // 2 + 1]


def _add_errors(sets: ClipSets, methods: Sequence[str]) -> None:
    real, names, variance = sets.sets["reference"], sets.held_out.store.schema.names, _variance(sets)
    low, high = (extreme.reduce(real, (0, 1, 3, 4)).astype("f8") for extreme in (np.fmin, np.fmax))
    sets.about["ranges"] = {name: [low[c].item(), high[c].item()] for c, name in enumerate(names)}
    span, some = np.where(high > low, high - low, np.nan), slice(None, None, -(-len(real) // SSIM_CLIPS))
    for method in methods:
        errors = squared_errors(sets.sets[method], real).sum(axis=1)
        mean_square = ratio(*errors.sum(axis=1))
        measures = {
            "explained_variance": 1 - ratio(mean_square, variance),
            "psnr": peak_signal_to_noise(mean_square, span),
            "ssim": structural_similarity(sets.sets[method][some], real[some], low, span),
        }
        sets.add(method, {key: mean_of_defined(values) for key, values in measures.items()})
        sets.add(method, {"relative_rmse": _relative_rmse(errors, variance)})
        for key, values in (measures | {"rmse": np.sqrt(mean_square)}).items():
            sets.add(method, {f"{key}/{name}": float(value) for name, value in zip(names, values, strict=True)})
        if sets.shape.length > 1:
            by_lead = {
                f"lead_rmse/{lead + 1}": _relative_rmse(errors[:, [lead]], variance) for lead in range(real.shape[1])
            }
            sets.add(method, by_lead | {"middle_rmse": _relative_rmse(_middle(errors), variance)})
            sets.arrays[f"{method}.rmse"] = np.sqrt(ratio(*errors))


def _add_difference(sets: ClipSets, blocks: np.ndarray) -> None:
    """Score the model's errors less the blend's, with intervals."""
    variance, by_block = _variance(sets), {}
    for name in ("model", "blend"):
        by_clip = squared_errors(sets.sets[name], sets.sets["reference"])
        by_block[name] = np.stack([by_clip[:, blocks == block].sum(axis=1) for block in np.unique(blocks)])

    def score(resample: int) -> SeriesScores:
        errors = {name: resampled_sum(each, resample) for name, each in by_block.items()}
        scores = {
            name: {
                "relative_rmse": _relative_rmse(each, variance),
                "middle_rmse": _relative_rmse(_middle(each), variance),
            }
            for name, each in errors.items()
        }
        return difference(scores, "model", "blend")

    sets.intervals = bootstrap(score, len(by_block["model"]), sets.held_out.config)
