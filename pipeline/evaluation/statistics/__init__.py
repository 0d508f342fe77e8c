"""Statistics of one dataset. They are kept by year or block of time, so that those can be resampled."""
