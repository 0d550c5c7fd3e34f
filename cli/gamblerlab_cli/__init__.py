"""The `gamblerlab` command."""
