/* Transposes a square of TC_LANES by TC_LANES elements of 4 or 8 bytes, from rows in memory to other rows. Pitches
 * count bytes. A kernel has each function once, however many of its accesses are transposed. */
#pragma once

#include "derived.h"

TC_OUTLINED void tc_transpose_words(char *to, int64_t to_pitch, const char *from, int64_t from_pitch) {
    vf32 rows[TC_LANES];
    TC_UNROLLED for (int r = 0; r < TC_LANES; r++) rows[r] = vload_f32((const float *)(from + r * from_pitch));
    vf32_transpose(rows);
    TC_UNROLLED for (int r = 0; r < TC_LANES; r++) vstore_f32((float *)(to + r * to_pitch), rows[r]);
}

#if TC_LANES == 8
#include "shuffle.h"

/* AVX2 is slow to shuffle across the halves of a register, so the loads do that. */
TC_OUTLINED void tc_transpose_doublewords(char *to, int64_t to_pitch, const char *from, int64_t from_pitch) {
    TC_UNROLLED for (int down = 0; down < TC_LANES; down += 4)
        TC_UNROLLED for (int across = 0; across < TC_LANES; across += 2) {
            vi32 v[2];
            TC_UNROLLED for (int r = 0; r < 2; r++) v[r] = tc_load_quads(from + (down + r) * from_pitch + 8 * across, 2 * from_pitch);
            tc_transpose_quads(v, 2);
            TC_UNROLLED for (int c = 0; c < 2; c++) vstore_i32((int32_t *)(to + (across + c) * to_pitch) + 2 * down, v[c]);
        }
}
#elif TC_LANES > 1
#include "shuffle.h"

/* In each quarter, neighbouring elements change places across the diagonal, then pairs of them, and so on. */
TC_OUTLINED void tc_transpose_doublewords(char *to, int64_t to_pitch, const char *from, int64_t from_pitch) {
    enum { SIDE = TC_LANES / 2 };
    const tc_words i = tc_elements(2);
    _Pragma("GCC unroll 1") for (int quarter = 0; quarter < 4; quarter++) {
        const int down = quarter / 2 * SIDE, across = quarter % 2 * SIDE;
        vi32 rows[SIDE];
        TC_UNROLLED for (int r = 0; r < SIDE; r++) rows[r] = vload_i32((const int32_t *)(from + (down + r) * from_pitch) + 2 * across);
        TC_UNROLLED for (int round = 0; round < __builtin_ctz(SIDE); round++) {
            const int d = 1 << round;
            const tc_words upper = i + (((i & d) != 0) & (SIDE - d));
            TC_UNROLLED for (int pair = 0; pair < SIDE / 2; pair++) {
                const int r = pair + pair / d * d;
                const vi32 a = rows[r], b = rows[r + d];
                rows[r] = tc_shuffle(a, b, upper, 2), rows[r + d] = tc_shuffle(a, b, upper + d, 2);
            }
        }
        TC_UNROLLED for (int r = 0; r < SIDE; r++) vstore_i32((int32_t *)(to + (across + r) * to_pitch) + 2 * down, rows[r]);
    }
}
#else
#define tc_transpose_doublewords(to, to_pitch, from, from_pitch) (void)memcpy(to, from, 8)
#endif

TC_OP void tc_transpose_square(void *to, int64_t to_pitch, const void *from, int64_t from_pitch, int size) {
    if (size == 8) tc_transpose_doublewords(to, to_pitch, from, from_pitch);
    else tc_transpose_words(to, to_pitch, from, from_pitch);
}
