"""The default generator, which reshapes a Gaussian field at full resolution and so has no grid of its own."""
