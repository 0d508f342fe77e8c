"""From the files of users to sources: formats, CF conventions, names, units, time and grids."""
