/* Products in fp32 of narrower operands, apart since they take three times as long to build. */
#define NAME(name) name##_mixed
#include "matmul/in_f32.h"
