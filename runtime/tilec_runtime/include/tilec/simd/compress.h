/* vappend_S(p, m, v) stores the lanes of v that m has, side by side from p on. It may overwrite TC_LANES elements. */
#pragma once

#include "memory.h"

TC_CONVERT(int64_t, vbool_count, vbool, __builtin_popcount(vbool_to_bits(a)))

/* An empty vector is skipped only while the queue is short. Once it is not, the jump would be hard to predict. */
TC_OP bool vbool_may_append(vbool m, int64_t queued) { return (vbool_to_bits(m) | queued >> 2) != 0; }

#if defined(TC_TARGET_AVX512)
/* The form of vcompress that writes to memory is microcoded on AMD. */
#define TC_APPEND(S, Element, V, s) \
    TC_OP void vappend_##S(Element *p, vbool m, V v) { vstore_##S(p, _mm512_maskz_compress_##s(m, v)); }
#define TC_PAIR_APPEND(S, Element, V, s, whole)                                                                \
    TC_OP void vappend_##S(Element *p, vbool m, V v) {                                                         \
        _mm512_storeu_##whole(p, _mm512_maskz_compress_##s(vbool_lo(m), v.lo));                                \
        _mm512_storeu_##whole(p + __builtin_popcount(vbool_lo(m)), _mm512_maskz_compress_##s(vbool_hi(m), v.hi)); \
    }
#else
#define TC_APPEND(S, Element, V, s)                                                                 \
    TC_OP void vappend_##S(Element *p, vbool m, V v) {                                              \
        Element lanes[TC_LANES];                                                                    \
        const unsigned bits = vbool_to_bits(m);                                                     \
        vstore_##S(lanes, v);                                                                       \
        TC_UNROLLED for (int i = 0; i < TC_LANES; i++) *p = lanes[i], p += bits >> i & 1; \
    }
#define TC_PAIR_APPEND(S, Element, V, s, whole) TC_APPEND(S, Element, V, s)
#endif

TC_APPEND(f32, float, vf32, ps)
TC_APPEND(i32, int32_t, vi32, epi32)
TC_PAIR_APPEND(f64, double, vf64, pd, pd)
TC_PAIR_APPEND(i64, int64_t, vi64, epi64, si512)
