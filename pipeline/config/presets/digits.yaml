# Small images by class, such as MNIST, on a CPU. Drawing from noise alone needs a wider view and more of the high noise
# levels than translating does.
family: consistency
conditional: true
width: 16
multipliers: [1, 3, 5, 6]
batch_size: 16
epochs: 6
lr: 5e-4
t_mean: -0.2
t_std: 1.5
weighting: sqrt_gap
ratio_levels: 4
denoising: {epochs: 9, lr: 3e-3, t_mean: 0}
