# The frame model of Abdalla (2022) at the size of GPT-2, but from scratch; the lengths are ours. We have not trained it.
family: frames
architecture: tokens
patch_size: 128
clip_length: 20
width: 768
blocks: 12
heads: 12
dropout: 0.1
causal: true
locality: false
teacher_forcing: 0.5
first_lr: 1e-5
lr: 2.5e-4
beta2: 0.999
batch_size: 64
micro_batch: 2
epochs: 100
steps_per_epoch: 1000
vqgan:  # as in ganime-vqgan
  patch_size: 128
  width: 32
  multipliers: [2, 4, 8, 8]
  attention_resolutions: [16]
  normtype: groupnorm
  z_channels: 512
  codes: 50257
  code_size: 128
  revive_after: 0
  regression_loss: l1
  gan_lambda: 0.8
  gan_start: 0.05  # step 5,000
  df_disc: 64
  disc_layers: 3
  lr: 3e-5
  beta1: 0.5
  beta2: 0.9
  warmup_steps: 0
  decay_start: 1
  clip_norm: 1
  batch_size: 32
  epochs: 100
  steps_per_epoch: 1000
