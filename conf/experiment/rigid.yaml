# @package _global_
# The shipped prior for the flow of solid scenes (docs/flow.md).
defaults:
  - override /method: solver

data: synthetic:rigid
prior:
  channels: 2
  n_filters: 18
  size: 3
  group_size: 3
method:
  steps: 600
