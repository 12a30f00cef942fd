"""From a user's call to the C function.

dispatch    a generated function with the kernel's signature; it looks the arguments' `keys` up, and finds a
shortcut    which allocates the results and calls C. If there is none yet, or C declines the addresses,
call        takes the long way: it checks the `arguments`, gets one of the `builds`, works out the `sizes`, copies
            what C cannot use in place (`aliasing`), and leaves a shortcut behind if it copied nothing.

`records` and `trails` let a later process find a `build` in the cache. `constants` keeps builds true to the Python
objects that they read. `torch_tensors` and `array_likes` give views of other libraries' memory, and `torch_tracers`
refuses a call that PyTorch would record wrongly.
"""
