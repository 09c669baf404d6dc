# Contrastive divergence. The defaults are Roth and Black's.
defaults:
  - /schema/cd_schema@_here_

steps: 3000
batch: 200
crop: 15           # the side of a training crop; prior.size makes it a product of experts on patches
n_crops: 2000      # drawn once; null: new ones for every batch
rate: 0.1
sampler: hmc       # hmc, langevin, metropolis or gibbs
k: 1               # sampler steps for each update
leapfrogs: 30      # of an HMC step
persistent: false  # true: the chains go on between updates, and do not start again from the data
