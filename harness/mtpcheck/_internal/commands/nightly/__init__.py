"""`mtpcheck nightly`: the GPU tests and a long search on each engine, against earlier nights."""
