defaults:
  - train_recognizer_schema
  - run
  - _self_

data: ???     # a folder with a folder of clips for each label
region: null  # a mask image that is white on the water, or [left,top,width,height] in the first clip; null: all that moves
fps: null     # the rate of clips that are folders of images
