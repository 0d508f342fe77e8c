"""The steps of the work. Start reading in step.py, which says what a step is, and runner.py, which carries one out."""
