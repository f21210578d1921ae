"""Choosing optimization profiles, from arguments, text, profile files or recorded traffic."""
