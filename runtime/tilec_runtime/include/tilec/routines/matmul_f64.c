/* Products in fp64. The templates below are written over these names. */
#define NAME(name) name##_f64
#define Word double
#define Vector vf64
#define V(op) vf64_##op
#define MEMORY(op, ...) op##_f64##__VA_ARGS__
#define VECTORS (TC_REGISTERS >= 32 || TC_LANES == 1 ? 2 : 1) /* each is two registers */
#define WITH_INDEXED

#include "matmul/floats.h"
#include "matmul/blocked.h"
