"""Know which thread each mail of a mailbox is in, whichever folder holds it."""
