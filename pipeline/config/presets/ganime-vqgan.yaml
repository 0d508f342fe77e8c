# The autoencoder of Abdalla (2022) at its published size; the length is ours. We have not trained it.
# For its perceptual loss, add --feature-model and --perceptual-lambda 4.
family: vqgan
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
