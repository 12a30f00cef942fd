"""Loop IR as C."""
