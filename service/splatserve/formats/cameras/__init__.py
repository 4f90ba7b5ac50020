"""Camera files: ours, and those of training and reconstruction tools. `registry` reads any."""
