"""What the CPU and the operating system offer. `system` is the module for the one that this runs on."""

import sys

if sys.platform == "win32":
    raise ImportError(
        "tilec does not run on Windows itself. Install it inside WSL, which `wsl --install` sets up: "
        "https://learn.microsoft.com/windows/wsl/install"
    )
if sys.platform == "darwin":
    from tilec_runtime.platform import macos as system
else:
    from tilec_runtime.platform import linux as system

__all__ = ["system"]
