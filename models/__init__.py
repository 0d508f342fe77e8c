"""One subpackage per family, and the blocks that they share."""

if __name__ != "pipeline.models":
    raise ImportError("Import this package as pipeline.models: a second name would give it a second set of classes.")
