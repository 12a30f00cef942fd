"""What the CPU and the operating system offer."""
