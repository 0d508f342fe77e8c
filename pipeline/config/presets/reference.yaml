# The recipe of Kaps (2023). docs/reference.md says which values are the study's and which are ours.
scaling: minmax
augment: [flip, turn]
patch_size: 32
batch_size: 800
epochs: 500
steps_per_epoch: -1
patience: 20
seed: 123

generator: separable
df_gen: 64
noise_channels: 0
normtype: batchnorm
dropout: 0.1
critic: strided
df_disc: 8
activation: linear
const: 0.01

lr: 1e-4
disc_lr: null
beta1: 0.5
beta2: 0.999
decay_start: 1
ema_decay: 0
clr: false
n_critic: 5
pretrain: 1

gan_lambda: 10
difference: cells
cycled_lambda: 5
identity_lambda: 1
identity_weights: {cerl: 1.1, ceri: 2, cod: 1.1, ptop: 2, clt: 5}
water_path_lambda: 1e-3
segmentation_consistency_lambda: 1
diagnose_clt: true
sliced_lambda: 0
spectrum_lambda: 0
reg: false
gradient_penalty_mode: none
gradient_penalty_weight: 10
gradient_penalty_every: 1

metric: mean_JSD_impr
time_budget: 3:00:00
repeats: 0
space:
  gradient_penalty_mode: [none, gulrajani]
  gradient_penalty_weight: {low: 0.1, high: 100, log: true, step: 0.1}
  df_gen: {low: 24, high: 256, step: 4}
  df_disc: {low: 4, high: 12}
  identity_lambda: {low: 0, high: 10, step: 0.5}
  cycled_lambda: {low: 0, high: 10, step: 0.5}
  gan_lambda: {low: 0, high: 50, step: 1}
  segmentation_consistency_lambda: {low: 0, high: 5, step: 0.1}
  n_critic: [1, 5, 15, 50]
  normtype: [batchnorm, instancenorm, "no"]
  pretrain: [0, 1, 2]
  activation: [relu, softplus, linear]
  reg: [false, true]
  clr: [false, true]
  const: {low: 1e-4, high: 0.1, step: 1e-4}
  lr: {low: 1e-9, high: 1e-4, log: true}
  water_path_lambda: {low: 1e-5, high: 2}
