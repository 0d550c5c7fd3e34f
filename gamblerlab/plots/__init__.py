"""Tables in, matplotlib figures out. Nothing here changes matplotlib's global state."""
