"""A package, so that its stack stops when its tests are over."""
