/* Packing for products of floats, one to a word. */
#include "widen.h"

#define GROUP 1

TC_OP Vector NAME(multiply_words)(Vector a, Vector b, Vector sum) { return NAME(multiply_add)(a, b, sum); }

/* Each strip is contiguous. */
static void NAME(pack_right)(int64_t depth, int64_t columns, tc_matrix b, Word *packed) {
    NAME(copy)(depth, columns, b, (NAME(Strips)){packed, TILE_COLUMNS, depth * TILE_COLUMNS});
}

/* Rows for the microkernel: in place if it can read them there, and else copied to `workspace`. */
TC_OP tc_matrix NAME(pack_left)(int64_t rows, int64_t depth, tc_matrix a, Word *workspace, int64_t stride, Word *starts) {
    (void)starts;
    if (is_read_in_place(a, sizeof(Word))) return a;
    NAME(widen)(rows, depth, a, workspace, stride);
    return tc_matrix_at(workspace, a.format, stride, 1);
}
