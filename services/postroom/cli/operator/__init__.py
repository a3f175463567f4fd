"""The commands by which an operator looks after a running fleet."""
