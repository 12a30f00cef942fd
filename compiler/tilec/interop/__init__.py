"""All that tilec knows of other frameworks, each in a package of its own."""
