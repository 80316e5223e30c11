"""Whether a call may be replayed, and under which guards."""
