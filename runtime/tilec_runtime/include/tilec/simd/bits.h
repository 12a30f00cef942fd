/* Ops on the bits of a lane: reading them as another type, and scrambling them. */
#pragma once

#include "memory.h"

TC_CONVERT(float, i32_as_float, int32_t, f32_from_bits(a))
TC_CONVERT(double, i64_as_float, int64_t, f64_from_bits(a))
TC_CONVERT(float, i32_as_half, int32_t, f32_from_f16_bits((uint16_t)a))
TC_CONVERT(int32_t, f32_to_half_bits, float, f32_to_f16_bits(a))
TC_CONVERT(vf32, vi32_as_float, vi32, vf32_from_bits(a))
TC_CONVERT(vf64, vi64_as_float, vi64, vf64_from_bits(a))

TC_OP vf32 vi32_as_half(vi32 a) {
    uint16_t narrow[TC_LANES];
    vstore_u16(narrow, vi32_wrap_u16(a));
    return vload_f16(narrow);
}

TC_OP vi32 vf32_to_half_bits(vf32 a) {
    uint16_t narrow[TC_LANES];
    vstore_f16(narrow, a);
    return vload_u16(narrow);
}

/* Threefry-2x32 with 20 rounds (Salmon, Moraes, Dror and Shaw, 2011). The low word of each integer is its first. */
#if TC_LANES == 1
typedef uint32_t tc_unsigned_lanes;
#else
typedef uint32_t tc_unsigned_lanes __attribute__((vector_size(sizeof(vi32))));
#endif

#define TC_THREEFRY(W, N, Wide, Narrow, Unsigned, constant)                                                \
    TC_OP Wide W##_threefry(Wide counter, Wide key) {                                                      \
        static const int rotations[8] = {13, 15, 26, 6, 17, 29, 16, 24};                                   \
        const Wide half = constant(32);                                                                    \
        Unsigned keys[3] = {(Unsigned)N##_from_i64(key), (Unsigned)N##_from_i64(W##_shr(key, half))};      \
        keys[2] = keys[0] ^ keys[1] ^ 0x1BD11BDAu;                                                         \
        Unsigned low = (Unsigned)N##_from_i64(counter) + keys[0];                                          \
        Unsigned high = (Unsigned)N##_from_i64(W##_shr(counter, half)) + keys[1];                          \
        _Pragma("GCC unroll 5") for (uint32_t stage = 1; stage <= 5; stage++) {                            \
            TC_UNROLLED for (int round = 0; round < 4; round++) {                                          \
                int rotation = rotations[(stage - 1) % 2 * 4 + round];                                     \
                low += high;                                                                               \
                high = (high << rotation | high >> (32 - rotation)) ^ low;                                 \
            }                                                                                              \
            low += keys[stage % 3], high += keys[(stage + 1) % 3] + stage;                                 \
        }                                                                                                  \
        return W##_or(W##_wrap_u32(W##_from_i32((Narrow)low)), W##_shl(W##_from_i32((Narrow)high), half)); \
    }

TC_THREEFRY(i64, i32, int64_t, int32_t, uint32_t, INT64_C)
TC_THREEFRY(vi64, vi32, vi64, vi32, tc_unsigned_lanes, vi64_splat)
