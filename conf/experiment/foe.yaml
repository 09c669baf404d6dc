# @package _global_
# Roth and Black's field: 24 experts of 5 × 5, on 2,000 crops of 15 × 15. Those are the defaults of method=cd.
defaults:
  - override /method: cd
