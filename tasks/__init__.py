"""The Luigi tasks. Each says what it requires, what it writes and which function does the work."""

if __name__ != "pipeline.tasks":
    raise ImportError("Import this package as pipeline.tasks: a second name would give it a second set of classes.")
