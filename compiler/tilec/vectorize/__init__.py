"""Generates vector code for the loops that the schedule chose to vectorise."""
