/* Fourier transforms in fp64. The templates that follow are written over these names. */
#define Real double
#define REAL_BYTES 8
#define TYPED(name) tc_##name##_f64

#include "fourier/lines.h"
