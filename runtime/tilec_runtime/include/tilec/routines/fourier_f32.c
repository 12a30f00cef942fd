/* Fourier transforms in fp32. The templates that follow are written over these names. */
#define Real float
#define REAL_BYTES 4
#define TYPED(name) tc_##name##_f32

#include "fourier/lines.h"
