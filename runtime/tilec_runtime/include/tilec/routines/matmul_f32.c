/* Products in fp32. The templates below are written over these names. */
#define NAME(name) name##_f32
#define Word float
#define Vector vf32
#define V(op) vf32_##op
#define MEMORY(op, ...) op##_f32##__VA_ARGS__
#define VECTORS (TC_REGISTERS >= 32 ? 4 : 2)
#define WITH_INDEXED

#include "matmul/floats.h"
#include "matmul/blocked.h"
