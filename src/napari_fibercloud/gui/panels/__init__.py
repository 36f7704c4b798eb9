"""Sections of a dock, each with one responsibility."""
