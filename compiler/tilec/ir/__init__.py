"""Types, index expressions and the two intermediate representations."""
