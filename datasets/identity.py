"""What identifies a domain's data without opening them. It must import quickly: every task calls it."""

from pipeline.config.data import DataConfig
from pipeline.files import digest


def domain_digests(config: DataConfig) -> dict[str, str]:
    """For each domain that is given, a hash of its files and of the settings that shape its fields."""
    return {domain: digest(domain, config.hashed()) for domain in ("sim", "obs")}
