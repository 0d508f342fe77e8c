"""A translation as a chain of stages, and the stages that the families share."""
