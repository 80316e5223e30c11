"""The flat program: its form, how it is recorded, and how it is printed."""
