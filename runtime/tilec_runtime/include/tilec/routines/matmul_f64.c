/* Products in fp64. The templates that follow are written over these names. */
#define SUFFIX f64
#define Word double
#define LANE f64
#define VECTORS (TC_REGISTERS >= 32 || TC_LANES == 1 ? 2 : 1) /* each is two registers */
#define WIDEST VECTORS

#include "matmul/floats.h"
#include "matmul/blocked.h"
