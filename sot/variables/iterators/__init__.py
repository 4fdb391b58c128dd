"""Iterators over sequences and collections, which know these only by their protocols."""
