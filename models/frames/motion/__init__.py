"""The default frame model: a small network corrects a first guess that follows the motion."""
