"""From files and frames to one typed, split `Problem`."""
