/* Each type of product says how it reads and packs its operands, and then takes the rest from two templates. */
#include "tilec/matmul.h"

#include "tilec/kernel/context.h"
#include "tilec/matmul/operands.h"

#define NAME(name) name##_f32
#define Word float
#define Vector vf32
#define V(op) vf32_##op
#define MEMORY(op, ...) op##_f32##__VA_ARGS__
#define VECTORS (TC_REGISTERS >= 32 ? 4 : 2)
#define GROUP 1
#include "tilec/matmul/floats.h"
#include "tilec/matmul/stream.h"
#include "tilec/matmul/blocked.h"

/* A vector of doubles is two registers. */
#define NAME(name) name##_f64
#define Word double
#define Vector vf64
#define V(op) vf64_##op
#define MEMORY(op, ...) op##_f64##__VA_ARGS__
#define VECTORS (TC_REGISTERS >= 32 || TC_LANES == 1 ? 2 : 1)
#define GROUP 1
#include "tilec/matmul/floats.h"
#include "tilec/matmul/stream.h"
#include "tilec/matmul/blocked.h"

#define NAME(name) name##_i8
#define Word int32_t
#define Vector vi32
#define V(op) vi32_##op
#define MEMORY(op, ...) op##_i32##__VA_ARGS__
#define VECTORS (TC_REGISTERS >= 32 ? 4 : 2)
#include "tilec/matmul/bytes.h"
#include "tilec/matmul/stream.h"
#include "tilec/matmul/blocked.h"
