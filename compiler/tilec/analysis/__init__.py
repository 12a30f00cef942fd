"""Analyses of both IRs. They change nothing."""
