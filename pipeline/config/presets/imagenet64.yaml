# The ImageNet 64×64 recipe of Lee et al. (2025). We have not run it, nor reproduced its scores.
# The authors start from a pretrained diffusion model. The warm-up that stands in for it is ours, and so are the
# numbers of levels, each of 10,000 steps.
family: consistency
network: edm2-s
conditional: true
patch_size: 64
steps_per_epoch: 1000
micro_batch: 64
precision: fp16
warmup_steps: 0
decay_start: 1
clip_norm: null
ema_gamma: 16.97
dropout: 0.4
dropout_resolutions: [16, 8, 4, 2, 1]
t_mean: -0.8
t_std: 1.6
ratio_q: 4
ratio_limit: 0.9961
weighting: cout_sq
huber: 5.4e-4  # 0.06 on the norm of 12,288 values

stage: truncated
epochs: 50
ratio_levels: 5
batch_size: 1024
lr: 5e-4
sqrt_decay_steps: 8000
tuning: {epochs: 150, ratio_levels: 15, batch_size: 2048, lr: 1e-3, sqrt_decay_steps: 2000}
denoising: {epochs: 500, batch_size: 2048, lr: 1e-2, warmup_steps: 5000, sqrt_decay_steps: 35000}
