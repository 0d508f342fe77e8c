"""How a sweep searches, how long, and on what."""

from typing import Annotated, Any, Literal

from pydantic import field_validator

from pipeline.config.section import Duration, Names, Section, YamlText, setting

DEFAULT_TRIALS = 12
DEFAULT_REPEATS, FEWEST_REPEATS = 3, 2
POOLED_METRIC, BY_PLACE_METRIC = "score", "place_error"


class SweepConfig(Section):
    name: str | None = setting(
        None,
        "The sweep's folder under FOLDER/sweeps. Default: the family and a hash of data, settings and space.",
        hashed=False,
        pattern=r"^\w[\w.+-]{0,79}$",
    )
    space: Annotated[dict[str, Any] | None, YamlText] = setting(
        None, "What to search, as in {df_gen: [16, 32], lr: {low: 1e-4, high: 1e-2, log: true}}. Default: the family's."
    )
    by_place_space: Annotated[dict[str, Any] | None, YamlText] = setting(
        None,
        "Takes the place of --space if the data are fitted by place. Default: --space if given, else the family's.",
        hashed="if changed",
    )
    candidates: Names = setting(
        (), "Further families to try, as in quantile,consistency, or all that do the same job.", hashed="if changed"
    )
    metric: str = setting(
        "auto", "The entry of metrics.json to optimise. auto is place_error for data with places, and else score."
    )
    mode: Literal["auto", "max", "min"] = setting("auto", "max or min. auto takes the better end of the metric.")
    searcher: Literal["hyperopt", "optuna", "random"] = setting("hyperopt", "hyperopt, optuna or random.")
    random_trials: int = setting(4, "Results that HyperOpt and Optuna wait for before they stop guessing.", ge=1)
    start_from: str | None = setting(None, "An earlier sweep, by name or folder, whose results and winner lead this.")

    trial_scheduler: Literal["asha", "fifo"] = setting("asha", "asha stops poor trials early; fifo finishes all.")
    grace_period: int = setting(1, "Epochs after which ASHA first judges a trial.", ge=1)
    reduction_factor: int = setting(4, "ASHA keeps one trial in this many, for this many times the epochs.", ge=2)

    repeats: int | None = setting(
        None,
        f"Runs with other seeds that decide between the best trials and the base settings. Default: {DEFAULT_REPEATS}."
        " With 0, no trial is run again.",
        hashed=False,
        ge=0,
        le=100,
    )
    rivals: int = setting(1, "How many of the best trials of each family are repeated.", hashed=False, ge=1, le=100)

    num_samples: int | None = setting(
        None, f"Trials in all. Default: {DEFAULT_TRIALS}, or no limit under a time budget.", hashed=False, ge=1
    )
    time_budget: Duration | None = setting(None, "Time to search, over all calls, as in 30m or 3:00:00.", hashed=False)

    max_concurrent_trials: int | None = setting(None, "Trials at a time. Default: all that fit.", hashed=False, ge=1)
    cpus_per_trial: float | None = setting(
        None,
        "CPUs for a trial. Default: one per thread, or an even share under --max-concurrent-trials.",
        hashed=False,
        ge=0.01,
    )
    gpus_per_trial: float | None = setting(
        None, "GPUs for a trial: 0.25 shares one, 4 trains on four. Default: one, or an even share.", hashed=False, ge=0
    )
    ray_address: str | None = setting(
        None,
        "HOST:PORT of a Ray cluster to join. Default: start Ray here, on loopback.",
        hashed=False,
        pattern=r"^[\w.:\[\]-]+:\d{4,5}$",
    )

    @field_validator("repeats")
    @classmethod
    def _show_noise(cls, repeats: int | None) -> int | None:
        if repeats and repeats < FEWEST_REPEATS:
            raise ValueError(f"one repeat shows no noise. Give 0, or at least {FEWEST_REPEATS}")
        return repeats

    @property
    def trial_limit(self) -> int | None:
        return self.num_samples or (None if self.time_budget else DEFAULT_TRIALS)

    def rungs(self, epochs: int) -> list[int]:
        """The epochs after which a trial is scored."""
        rungs, epoch = [], self.grace_period
        while self.trial_scheduler == "asha" and epoch < epochs:
            rungs.append(epoch)
            epoch *= self.reduction_factor
        return [*rungs, epochs]
