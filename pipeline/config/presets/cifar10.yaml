# The CIFAR-10 recipe of Lee et al. (2025). We have not run it, nor reproduced its scores.
# The authors start from a pretrained diffusion model. The warm-up that stands in for it is ours, and so are the
# numbers of levels, each of 25,000 steps.
family: consistency
network: ddpmpp
patch_size: 32
steps_per_epoch: 1000
micro_batch: 128
optimizer: RAdam
beta2: 0.999
warmup_steps: 0
decay_start: 1
clip_norm: null
ema_decay: 0.9999
dropout: 0.2
t_mean: -1.1
t_std: 2
weighting: gap
huber: 1.8e-10  # 1e-8 on the norm of 3,072 values

stage: truncated
epochs: 25
ratio_levels: 1
batch_size: 1024
lr: 5e-5
tuning: {epochs: 250, ratio_levels: 10, batch_size: 512, lr: 1e-4}
denoising: {epochs: 200, batch_size: 512, lr: 1e-3, warmup_steps: 10000, dropout: 0.13}
