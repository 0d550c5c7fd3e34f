"""Results in words: sentences, text tables and HTML pages."""
