"""Readers, units, staging, transforms, sampling and the built-in scenes."""

if __name__ != "pipeline.datasets":
    raise ImportError("Import this package as pipeline.datasets: a second name would give it a second set of classes.")
