"""What a SLURM job asks for."""

from typing import Self

from pydantic import model_validator

from pipeline.config.section import Duration, Section, setting

_NAME = r"^\w[\w.,@+-]*$"


class JobConfig(Section):
    account: str | None = setting(None, "The account to charge.", pattern=_NAME)
    partition: str | None = setting(None, "The partition to run in.", pattern=_NAME)
    time: Duration = setting("2:00:00", "Time limit of each job; the work may take many.")
    nodes: int = setting(1, "Nodes. A sweep spreads its trials over them, and training its batches.", ge=1)
    gpus: int = setting(0, "GPUs on each node.", ge=0)
    gpu_type: str | None = setting(None, "The cluster's name for the kind of GPU, as in a100.", pattern=_NAME)
    cpus: int | None = setting(None, "CPUs on each node. Default: 4, or 4 for each GPU.", ge=1)
    memory: str | None = setting(None, "Memory on each node, as in 32G.", pattern=r"^\d+[KMGT]?$")

    @model_validator(mode="after")
    def _check_gpus(self) -> Self:
        if self.gpu_type and not self.gpus:
            raise ValueError("gpu_type needs a number of GPUs. Give --gpus")
        if self.cpus and self.cpus < self.gpus:
            raise ValueError("each GPU needs a CPU. Raise --cpus")
        return self
