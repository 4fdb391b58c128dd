"""Copies of functions that note what they meet."""
