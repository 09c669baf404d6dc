defaults:
  - train_prior_schema
  - run
  - method: solver    # solver or cd
  - _self_
  - experiment: null  # natural, water, poe, foe or foe50

data: ???     # a folder of images, an image or a video; [a,b] for several
fps: null     # the rate of a folder of images, which makes it one video
width: null   # shrink pictures that are wider than this
resume: null  # a prior.pt from the same data and settings, to go on training

prior:
  n_filters: 24
  size: 5
  channels: 1    # 1: grey, from colour too; 3: colour
  frames: 1      # more than 1: filters in space and time, for video
  group_size: 1  # filters that one expert pools
