/* Packing for products of bf16. A word holds two neighbours along the depth, the first in its lower half.
 *
 * vdpbf16ps multiplies and adds both, but takes subnormal operands and sums for 0. Blocks with a value so small that
 * this could matter are multiplied half by half instead. */
#include "widen.h"

#define GROUP 2
#define NEEDS_CARE has_tiny_value
#define MULTIPLY_WITH_CARE multiply_halves

enum { UPPER_HALF = ~0xffff, STAGED_ROWS = 16 };

TC_OP vf32 upper_half(vf32 pair) { return vf32_from_bits(vi32_and(vf32_to_bits(pair), vi32_splat(UPPER_HALF))); }
TC_OP vf32 lower_half(vf32 pair) { return vf32_from_bits(vi32_shl(vf32_to_bits(pair), vi32_splat(16))); }

/* In the instruction's order. */
TC_OP vf32 multiply_halves(vf32 a, vf32 b, vf32 sum) {
    return vf32_multiply_add(lower_half(a), lower_half(b), vf32_multiply_add(upper_half(a), upper_half(b), sum));
}

TC_OP vf32 multiply_words_bf16(vf32 a, vf32 b, vf32 sum) {
#ifdef TC_TARGET_SCALAR
    return multiply_halves(a, b, sum);
#else
    __asm__("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(b), "v"(a));
    return sum;
#endif
}

/* Values from 2^-56 up are multiples of 2^-63, so any sum of their products is 0 or at least 2^-126. */
static bool has_tiny_value(const float *words, int64_t count) {
    enum { BOTH = 0x10001, SMALLEST_SAFE = (127 - 56) << 7 };
    vi32 found = vi32_splat(0);
    for (int64_t i = 0; i < count; i += TC_LANES) {
        /* Each sum carries into the sign bit of its half if the magnitude is large enough. */
        vi32 magnitudes = vi32_and(vf32_to_bits(vload_f32(words + i)), vi32_splat(0x7fff * BOTH));
        vi32 nonzero = vi32_add(magnitudes, vi32_splat(0x7fff * BOTH));
        vi32 safe = vi32_add(magnitudes, vi32_splat((0x8000 - SMALLEST_SAFE) * BOTH));
        found = vi32_or(found, vi32_xor(nonzero, safe));
    }
    return vbool_any(vbool_from_i32(vi32_and(found, vi32_splat(~(0x7fff * BOTH)))));
}

TC_OP vf32 paired(vf32 first, vf32 second) {
    vi32 lower = vi32_and(vi32_shr(vf32_to_bits(first), vi32_splat(16)), vi32_splat(~UPPER_HALF));
    return vf32_from_bits(vi32_or(lower, vf32_to_bits(second)));
}

/* Each strip is whole. Rows that cannot be paired where they lie are widened first, a few at a time. */
static void pack_right_bf16(int64_t depth, int64_t columns, tc_matrix b, float *packed, int64_t strip_stride) {
    const Strips_bf16 strips = {packed, TC_STRIP, strip_stride};
    _Alignas(TC_CACHE_LINE) float staged[STAGED_ROWS][BLOCK_COLUMNS];
    int64_t k = 0;
    if (b.format == TC_BF16 && b.column_stride == 1 && columns % TC_STRIP == 0)
        for (; k + GROUP <= depth; k += GROUP)
            for (int64_t j = 0; j < columns; j += TC_LANES) {
                const uint16_t *first = (uint16_t *)element_at(b, TC_BF16, k, j), *second = first + b.row_stride;
                tc_prefetch(first + STEPS_AHEAD * b.row_stride), tc_prefetch(second + STEPS_AHEAD * b.row_stride);
                vstore_f32(column_of_bf16(strips, j) + k / GROUP * TC_STRIP, paired(vload_bf16(first), vload_bf16(second)));
            }
    for (; k < depth; k += STAGED_ROWS) {
        int64_t rows = tc_min(STAGED_ROWS, depth - k);
        widen_bf16(rows, columns, from_corner(b, k, 0), staged[0], BLOCK_COLUMNS);
        for (int64_t j = 0; j < round_up(columns, TC_STRIP); j += TC_LANES)
            for (int64_t i = 0; i < rows; i += GROUP) {
                vf32 first = j < columns ? vload_f32(&staged[i][j]) : vf32_splat(0);
                vf32 second = j < columns && i + 1 < rows ? vload_f32(&staged[i + 1][j]) : vf32_splat(0);
                vstore_f32(column_of_bf16(strips, j) + (k + i) / GROUP * TC_STRIP, paired(first, second));
            }
    }
}

/* Each row is contiguous, and ends in zeros up to a whole vector. */
static void pack_left_bf16(int64_t rows, int64_t depth, tc_matrix a, float *workspace, int64_t stride, float *initial) {
    _Alignas(TC_CACHE_LINE) float staged[COPIED_ROWS][TC_PANEL];
    uint16_t *halves = (uint16_t *)workspace;
    if (a.format == TC_BF16 && a.column_stride == 1)
        for (int64_t i = 0; i < rows; i++) memcpy(workspace + i * stride, from_corner(a, i, 0).data, depth * sizeof *halves);
    else
        for (int64_t k = 0; k < depth; k += TC_PANEL) {
            int64_t length = tc_min(TC_PANEL, depth - k);
            widen_bf16(rows, length, from_corner(a, 0, k), staged[0], TC_PANEL);
            for (int64_t i = 0; i < rows; i++)
                for (int64_t n = 0; n < length; n += TC_LANES)
                    vstore_u16(halves + i * GROUP * stride + k + n,
                               vi32_shr(vf32_to_bits(vload_f32(&staged[i][n])), vi32_splat(16)));
        }
    (void)initial;
    for (int64_t i = 0; i < rows; i++) memset(halves + i * GROUP * stride + depth, 0, sizeof(vf32));
}
