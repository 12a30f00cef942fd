/* The templates for products in fp32, which are written over these names. The includer defines NAME. */
#define Word float
#define Vector vf32
#define V(op) vf32_##op
#define MEMORY(op, ...) op##_f32##__VA_ARGS__
#define VECTORS (TC_REGISTERS >= 32 ? 4 : 2)
#define WITH_INDEXED

#include "floats.h"
#include "blocked.h"
