/* Products of int8, in int32. The templates that follow are written over these names. */
#define SUFFIX i8
#define Word int32_t
#define LANE i32
#define VECTORS (TC_REGISTERS >= 32 ? 4 : 2)
#define WIDEST VECTORS

#include "matmul/bytes.h"
#include "matmul/blocked.h"
