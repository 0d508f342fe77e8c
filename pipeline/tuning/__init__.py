"""Sweeps: search spaces, the ledger and the Ray Tune driver."""
