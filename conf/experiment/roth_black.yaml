# @package _global_
# Roth and Black's prior for flow: 8 experts of 3 × 3 for u and 8 for v, by contrastive divergence. Shipped.
defaults:
  - override /method: cd

data: synthetic:rigid
prior:
  channels: 2
  n_filters: 16
  size: 3
  separate: true
