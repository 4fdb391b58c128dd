"""Layers whose parameters are plain arrays."""
