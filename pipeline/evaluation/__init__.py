"""Scores. `statistics` measures one dataset and `comparisons` compares two. The modules here choose the data."""
