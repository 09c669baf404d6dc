# @package _global_
# The same field as foe.yaml, on 2,000 crops of 50 × 50. A batch has about as many pixels.
defaults:
  - override /method: cd

method:
  crop: 50
  batch: 20
