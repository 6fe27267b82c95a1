"""Helpers that every package may import. None of them imports torch."""
