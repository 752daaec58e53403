"""The command line. It parses arguments and holds no logic."""
