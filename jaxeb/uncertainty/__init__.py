"""Calibration: what stands in for a fitted prior in every reported interval and error rate."""
