/* Products in fp32 of narrower operands, apart since they take three times as long to build.
 * The templates below are written over these names. */
#define NAME(name) name##_mixed
#define Word float
#define Vector vf32
#define V(op) vf32_##op
#define MEMORY(op, ...) op##_f32##__VA_ARGS__
#define VECTORS (TC_REGISTERS >= 32 ? 4 : 2)
#define WITH_INDEXED

#include "matmul/floats.h"
#include "matmul/blocked.h"
