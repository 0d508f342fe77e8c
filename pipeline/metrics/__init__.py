"""Scores, as functions of arrays that accumulate batch by batch."""
