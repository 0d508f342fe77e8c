# A sweep of a few minutes on two cores.
scene_steps: 256
scene_size: 48
steps_per_epoch: 80
num_samples: 8
