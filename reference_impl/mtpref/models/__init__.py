"""Model families, their checkpoints and their MTP heads. Private."""
