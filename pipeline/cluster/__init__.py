"""Deadlines, signals, locks and SLURM jobs."""
