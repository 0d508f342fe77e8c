"""The work itself, as plain functions from files and settings to files. Tasks, commands and `fit` all end here."""
