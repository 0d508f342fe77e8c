"""Score a model of one domain by what it does."""

from pipeline.config.generation import UsageConfig
from pipeline.evaluation.clip_sets import ClipSets, Testbed
from pipeline.evaluation.comparison import check_variables
from pipeline.evaluation.paired import score_autoencoder, score_filler
from pipeline.evaluation.sampling import score_sampler
from pipeline.models.model_file import ModelFile


def score_clips(model: ModelFile, operation: str, testbed: Testbed, usage: UsageConfig) -> ClipSets:
    check_variables(model, testbed.store.schema)
    if operation == "sample":
        return score_sampler(model.sampler, testbed, usage)
    if operation == "fill":
        return score_filler(model.filler, testbed, usage)
    return score_autoencoder(model.autoencoder, testbed)
