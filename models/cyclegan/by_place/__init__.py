"""The networks for data with places: they learn dependence in space, in time and between variables."""
