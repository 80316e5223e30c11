"""Modules, optimizers and schedules of version 1."""
