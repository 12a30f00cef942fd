/* Products of bf16, in fp32. The templates that follow are written over these names. */
#define SUFFIX bf16
#define Word float
#define LANE f32
#define VECTORS (TC_REGISTERS >= 32 ? 4 : 2)
#define WIDEST VECTORS

/* The scalar target packs in pairs too, so that machines without the instruction still test that. */
#if (defined(TC_TARGET_AVX512) && defined(TC_FAST_BF16)) || defined(TC_TARGET_SCALAR)
#include "matmul/pairs.h"
#else
#include "matmul/floats.h"
#endif
#include "matmul/blocked.h"
