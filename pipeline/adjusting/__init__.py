"""Applying a translator to the datasets and files of users."""
