"""Attachments as Markdown or as a picture. Run these in a converter: a file is a stranger's input."""
