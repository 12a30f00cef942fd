/* Products in fp32 of narrower operands, apart since they are slower to build. The templates that follow are written over these names. */
#define SUFFIX mixed
#define Word float
#define LANE f32
#define VECTORS (TC_REGISTERS >= 32 ? 4 : 2)
#define WIDEST (TC_REGISTERS >= 32 ? 4 : TC_LANES == 8 ? 3 : 2)

#include "matmul/floats.h"
#include "matmul/blocked.h"
