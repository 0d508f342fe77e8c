"""Comparisons of a series with its reference: by place, pooled, of clips and of predictions."""
