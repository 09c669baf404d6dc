# @package _global_
# The shipped prior for images, from data= the 400 grey training crops (docs/priors.md).
defaults:
  - override /method: solver

prior:
  n_filters: 90
  size: 9
  group_size: 3
method:
  steps: 8000
  batch: 12
  rate: 0.012
