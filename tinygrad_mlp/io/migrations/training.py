"""Trainers, histories and callbacks of version 1."""
