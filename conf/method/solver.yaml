# Pictures go through the denoising solver, at every noise level and for holes. That gives an adaptive field, which
# restores best. Flow fields go through the flow solver.
defaults:
  - /schema/solver_schema@_here_

steps: 2000
batch: null    # null: 8, or 3 for flow
crop: null     # the side of a training crop; null: 48, or 128 for flow
rate: null     # null: 0.02, or 0.01 for flow
shrink: 1      # pictures only: crops are also taken up to this many times smaller, and faster
preset: null   # flow only: the solver to train through, rigid or fluid; null: the prior's own, or rigid
