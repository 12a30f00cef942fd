"""From loop IR to loop IR, before it has vectors."""
