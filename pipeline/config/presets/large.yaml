# For a GPU node. These sizes have not been tuned, and have never run on a GPU.
df_gen: 96
df_disc: 96
patch_size: 32
batch_size: 128
epochs: 27
steps_per_epoch: 1000
lr: 5.0e-4
disc_lr: 1.0e-3
ema_decay: 0.9995
