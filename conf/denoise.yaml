defaults:
  - denoise_schema
  - run
  - restore
  - _self_

sigma: null  # the deviation of the noise in 8-bit grey levels, for 16-bit input too; null: estimated
