# @package _global_
# The shipped prior for the flow of fluids (docs/flow.md).
defaults:
  - override /method: solver

data: synthetic:fluid
prior:
  channels: 2
  n_filters: 18
  size: 5
  group_size: 3
method:
  preset: fluid
  steps: 1000
  batch: 4
  crop: 96
