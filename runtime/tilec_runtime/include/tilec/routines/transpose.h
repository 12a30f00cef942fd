/* Turns over a tile of elements of 1, 2 or 4 bytes. */
#pragma once

#include "library.h"

/* to[i * to_stride + j] = from[j * from_stride + i], for i < rows and j < columns. `to` has room for whole vectors. */
#define TC_DECLARE_TRANSPOSE(bytes)                                                                                \
    TC_LINKAGE void tc_transpose_##bytes(int64_t rows, int64_t columns, const void *from, int64_t from_stride, \
                                         void *to, int64_t to_stride) TC_ROUTINE(tc_transpose_##bytes);

TC_DECLARE_TRANSPOSE(1)
TC_DECLARE_TRANSPOSE(2)
TC_DECLARE_TRANSPOSE(4)
