"""Cut work into pieces, and have dask compute them in threads or on a cluster."""
