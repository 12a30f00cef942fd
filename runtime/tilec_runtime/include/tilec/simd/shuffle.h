/* Moving lanes within and between registers, on vector targets. A register is seen as TC_LANES words, and holds
 * elements that are `width` words wide. Every pattern is a constant once inlined, so the C compiler picks the
 * instructions. */
#pragma once

#include "derived.h"

typedef int32_t tc_words __attribute__((vector_size(4 * TC_LANES)));

/* The number of the element that each word belongs to. Patterns are arithmetic on it. */
TC_OP tc_words tc_elements(int width) {
#if TC_LANES == 16
    return (tc_words){0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15} >> (width - 1);
#elif TC_LANES == 8
    return (tc_words){0, 1, 2, 3, 4, 5, 6, 7} >> (width - 1);
#else
    return (tc_words){0, 1, 2, 3} >> (width - 1);
#endif
}

/* Element i is element from[i] of a followed by b. */
TC_OP vi32 tc_shuffle(vi32 a, vi32 b, tc_words from, int width) {
    from = (from * width + (tc_elements(1) & (width - 1))) & (2 * TC_LANES - 1);
#ifdef __clang__
    return vi32_shuffle(a, b, (vi32)from);
#else
    if (width == 2) { /* GCC finds more of its patterns in the elements' own type. */
        typedef uint64_t pairs __attribute__((vector_size(4 * TC_LANES)));
        return (vi32)__builtin_shuffle((pairs)a, (pairs)b, (pairs)from >> 33);
    }
    return (vi32)__builtin_shuffle((vf32)a, (vf32)b, from);
#endif
}

TC_OP vi32 tc_permute(vi32 a, tc_words from, int width) {
    return tc_shuffle(a, a, from & (TC_LANES / width - 1), width);
}

/* b where `chosen`, which is a comparison, and a elsewhere. */
TC_OP vi32 tc_blend(vi32 a, vi32 b, tc_words chosen, int width) {
    return tc_shuffle(a, b, tc_elements(width) + (chosen & TC_LANES / width), width);
}

/* Within each 16 bytes, the front or back halves of a and b, interleaved. */
TC_OP vi32 tc_unpack(vi32 a, vi32 b, int back, int width) {
    tc_words i = tc_elements(width), within = i & (4 / width - 1);
    return tc_shuffle(a, b, i - within + (within >> 1) + back * 2 / width + (i & 1) * (TC_LANES / width), width);
}

/* Transposes the squares that 4 / width registers make of each 16 bytes. */
TC_OP void tc_transpose_quads(vi32 *v, int width) {
    if (width == 2) {
        vi32 front = tc_unpack(v[0], v[1], 0, 2);
        v[1] = tc_unpack(v[0], v[1], 1, 2), v[0] = front;
        return;
    }
    vi32 ac0 = tc_unpack(v[0], v[2], 0, 1), ac1 = tc_unpack(v[0], v[2], 1, 1);
    vi32 bd0 = tc_unpack(v[1], v[3], 0, 1), bd1 = tc_unpack(v[1], v[3], 1, 1);
    v[0] = tc_unpack(ac0, bd0, 0, 1), v[1] = tc_unpack(ac0, bd0, 1, 1);
    v[2] = tc_unpack(ac1, bd1, 0, 1), v[3] = tc_unpack(ac1, bd1, 1, 1);
}

TC_OP vi32 tc_every_second(vi32 a, vi32 b, int first, int width) {
    tc_words i = tc_elements(width), j = tc_elements(2);
    if (TC_LANES != 8 || width == 2) return tc_shuffle(a, b, 2 * i + first, width);
    /* AVX2 shuffles two registers only within their halves. */
    return tc_permute(tc_shuffle(a, b, (i & 4) + (i & 2) * 4 + (i & 1) * 2 + first, 1), (j >> 1) + (j & 1) * 2, 2);
}

TC_OP vi32 tc_alternate(vi32 a, vi32 b, int back, int width) {
    tc_words i = tc_elements(width);
    return tc_shuffle(a, b, (i >> 1) + back * (TC_LANES / width / 2) + (i & 1) * (TC_LANES / width), width);
}

/* Three is odd, so every third element of three registers lies in a lane of its own, and blends can collect them. */
TC_OP vi32 tc_blend_thirds(const vi32 *v, tc_words which, int width) {
    return tc_blend(tc_blend(v[0], v[1], which == 1, width), v[2], which == 2, width);
}

/* Which third element it is that lies in each lane, when they start at `first`. 11 * 3 is 1 modulo any register. */
TC_OP tc_words tc_thirds(int first, int width) { return (tc_elements(width) - first) * 11 & (TC_LANES / width - 1); }

/* Column c of the rows of 1 to 4 elements that lie end to end in v[0] to v[count - 1]. */
TC_OP vi32 tc_unzip(const vi32 *v, int count, int c, int width) {
    if (count == 1) return v[0];
    if (count == 2) return tc_every_second(v[0], v[1], c, width);
    if (count == 4) {
        vi32 front = tc_every_second(v[0], v[1], c % 2, width), back = tc_every_second(v[2], v[3], c % 2, width);
        return tc_every_second(front, back, c / 2, width);
    }
    vi32 mixed = tc_blend_thirds(v, (3 * tc_thirds(c, width) + c) / (TC_LANES / width), width);
    return tc_permute(mixed, 3 * tc_elements(width) + c, width);
}

/* The reverse: register r of those rows, given their columns. */
TC_OP vi32 tc_zip(const vi32 *v, int count, int r, int width) {
    if (count == 1) return v[0];
    if (count == 2) return tc_alternate(v[0], v[1], r, width);
    if (count == 4) {
        vi32 even = tc_alternate(v[0], v[2], r / 2, width), odd = tc_alternate(v[1], v[3], r / 2, width);
        return tc_alternate(even, odd, r % 2, width);
    }
    vi32 mixed[3];
    TC_UNROLLED for (int c = 0; c < 3; c++) mixed[c] = tc_permute(v[c], tc_thirds(c, width), width);
    return tc_blend_thirds(mixed, (tc_elements(width) + r * (TC_LANES / width)) % 3, width);
}
