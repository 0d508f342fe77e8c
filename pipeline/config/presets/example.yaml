# A short sweep for the files of `sim2obs example`, which `make demo` runs.
epochs: 2
num_samples: 4
repeats: 0
