"""Attachments that hold other files: ZIP, winmail.dat and opaque S/MIME signatures."""
