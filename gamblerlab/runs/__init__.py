"""Settings and run folders: all that can be known about a run without torch."""
