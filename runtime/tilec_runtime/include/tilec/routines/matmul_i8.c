/* Products of int8, in int32. The templates below are written over these names. */
#define NAME(name) name##_i8
#define Word int32_t
#define Vector vi32
#define V(op) vi32_##op
#define MEMORY(op, ...) op##_i32##__VA_ARGS__
#define VECTORS (TC_REGISTERS >= 32 ? 4 : 2)

#include "matmul/bytes.h"
#include "matmul/blocked.h"
