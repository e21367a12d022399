"""From the priors' answers to masks on the image's own grid."""
