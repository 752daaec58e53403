"""Takes one engine through the selected checks, and keeps the result on disk as it grows."""
