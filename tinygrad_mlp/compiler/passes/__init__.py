"""Rewrites of a program that leave every bit of its results as it was."""
