"""Scoring a translator on a split of the store."""
