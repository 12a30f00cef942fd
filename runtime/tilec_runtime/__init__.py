"""What compiled kernels need in order to be built and run. Nothing here imports the compiler."""
