/* Products of bf16, in fp32. The templates below are written over these names. */
#define NAME(name) name##_bf16
#define Word float
#define Vector vf32
#define V(op) vf32_##op
#define MEMORY(op, ...) op##_f32##__VA_ARGS__
#define VECTORS (TC_REGISTERS >= 32 ? 4 : 2)

/* The scalar target packs in pairs too, so that machines without the instruction still test that. */
#if (defined(TC_TARGET_AVX512) && defined(TC_FAST_BF16)) || defined(TC_TARGET_SCALAR)
#include "matmul/pairs.h"
#else
#include "matmul/floats.h"
#endif
#include "matmul/blocked.h"
