# TGAN under the objective of Gulrajani et al. (2017). It goes on top of other settings: --config tganv2,wgan-gp.
family: tgan
gan_loss: wasserstein
gradient_penalty_mode: gulrajani
gradient_penalty_weight: 10
gradient_penalty_every: 1
n_critic: 5
single_level: true
