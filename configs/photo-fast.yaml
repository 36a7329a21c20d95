# The photo preset with a smaller prior, for large batches and video.
unary:
  kind: gaussian    # if nothing is given, the noise's profile is estimated, and decides the kind
  sigma: auto       # the noise level, in the image's units
photo:
  strength: 1       # below 1 leaves some grain, above 1 is smoother
  luma_strength: 1
  chroma_strength: 1
inference:
  iterations: 4     # the learned descent ends within this many steps
