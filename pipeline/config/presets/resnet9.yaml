# The CIFAR-10 recipe of Newell and Deng (2020), for TrainSupervised. We have not run it on CIFAR-10.
family: supervised
network: resnet9
batch_size: 512
steps_per_epoch: 100
optimizer_args: {betas: [0.8, 0.999]}
weight_decay: 1e-5
lr: 0.01
final_lr: 1e-6
milestones: [5, 25]
augment: [crop, cutout, flip]
