"""Outgoing mail, from the request to the copy in Sent. Only submitting it is the sender's."""
