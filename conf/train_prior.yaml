defaults:
  - train_prior_schema
  - run
  - method: solver    # solver or cd
  - _self_
  - experiment: null  # natural, water, poe, foe or foe50; for flow rigid, fluid or roth_black

data: ???     # images, a video or .flo files, or a folder; synthetic:rigid or synthetic:fluid; [a,b] for several
fields: 400   # how many a synthetic: source gives
fps: null     # the rate of a folder of images, which makes it one video
width: null   # shrink pictures that are wider than this
resume: null  # a prior.pt from the same data and settings, to go on training

prior:
  n_filters: 24
  size: 5
  channels: 1    # 1: grey, from colour too; 3: colour; 2: flow, which data= of flow fields alone implies
  frames: 1      # more than 1: filters in space and time, for video
  group_size: 1  # filters that one expert pools
  separate: false  # true: each expert sees one channel, such as u or v
