# @package _global_
# The shipped prior for video, from data= clips of the sea (docs/priors.md).
defaults:
  - override /method: solver

width: 480  # which also shrinks the blocks that compression leaves
prior:
  n_filters: 72
  size: 5
  frames: 5
  group_size: 3
method:
  steps: 3500
  batch: 4
  crop: 28
  rate: 0.014
  shrink: 2
