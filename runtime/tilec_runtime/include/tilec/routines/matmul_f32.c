/* Products in fp32. */
#define NAME(name) name##_f32
#include "matmul/in_f32.h"
