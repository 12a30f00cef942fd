"""From text to tile IR: the parser, and the evaluator that runs the compile-time part of a program."""
