"""Typed settings, and the layers that users give them in."""
