"""The console's pages, a file for each."""

ROWS = 50
