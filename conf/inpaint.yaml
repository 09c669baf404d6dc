defaults:
  - inpaint_schema
  - run
  - restore
  - _self_

mask: ???  # an image or a video, white where pixels are missing; for a folder, also a folder with the same names
