# Through the denoising solver, at every noise level and for holes. It gives an adaptive field, which restores best.
defaults:
  - /schema/solver_schema@_here_

steps: 2000
batch: 8
crop: 48    # the side of a training crop
rate: 0.02
shrink: 1   # crops are also taken up to this many times smaller, and faster
