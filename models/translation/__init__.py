"""What translators share: normal scores, calibration, physics and the climate signal."""
