/* Packing for products of floats, one to a word. */
#include "widen.h"

#define GROUP 1

TC_OP Vector NAME(multiply_words)(Vector a, Vector b, Vector sum) { return V(multiply_add)(a, b, sum); }

static void NAME(pack_right)(int64_t depth, int64_t columns, tc_matrix b, Word *packed, int64_t strip_stride) {
    NAME(copy)(depth, columns, b, (NAME(Strips)){packed, TC_STRIP, strip_stride});
}

TC_OP void NAME(pack_left)(int64_t rows, int64_t depth, tc_matrix a, Word *workspace, int64_t stride, Word *initial) {
    (void)initial;
    NAME(widen)(rows, depth, a, workspace, stride);
}
