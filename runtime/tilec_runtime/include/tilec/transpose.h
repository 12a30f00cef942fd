/* Turns over a tile of 4-byte elements. */
#pragma once

#include "library.h"

/* to[i * to_stride + j] = from[j * from_stride + i], for i < rows and j < columns. `to` has room for whole vectors. */
TC_LINKAGE void tc_transpose(int64_t rows, int64_t columns, const void *from, int64_t from_stride, void *to,
                             int64_t to_stride) TC_ROUTINE(tc_transpose);
