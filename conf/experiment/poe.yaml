# @package _global_
# Roth and Black's product of 24 experts, on 60,000 patches of 5 × 5.
defaults:
  - override /method: cd

method:
  crop: 5
  n_crops: 60000
  persistent: true  # with chains that start again from the data, most filters end as dots
