# The ResNet-50 recipe of Newell and Deng (2020), for TrainSupervised. It needs a GPU, and has never run on one.
family: supervised
network: resnet50
batch_size: 384
steps_per_epoch: 100
optimizer_args: {betas: [0.8, 0.999]}
weight_decay: 1e-4
lr: 1e-3
final_lr: 1e-6
milestones: [5, 800]
augment: [crop, cutout, flip, colour]
