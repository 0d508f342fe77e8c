"""Distributions and the climate signal by place, season and hour."""
