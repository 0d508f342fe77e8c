"""Adjusting: pooled, as a chain of stages, and in `local`, by place."""
