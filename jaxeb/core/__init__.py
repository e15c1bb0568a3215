"""What every layer shares: arrays, pytrees, input checks, row blocks, and the runner."""
