# The UCF101 recipe of Saito et al. (2020), for four GPUs. We have not run it, nor reproduced its scores.
family: tgan
architecture: lstm
clip_length: 16
patch_size: 192
latent_size: 256
lstm_width: 1024
df_gen: 32
multipliers: [16, 8, 4, 2, 1, 1]
frame_thinning: [2, 2, 2]
df_disc: 64
disc_layers: 4
gradient_penalty_weight: 64  # their 0.5 is on a sum over 32 clips and 4 levels, and ours is on a mean
gradient_penalty_every: 1
batch_size: 128
lr: 1e-4
beta2: 0.9
decay_start: 0
ema_decay: 0
epochs: 50
steps_per_epoch: 2000
snapshot_every: 1
