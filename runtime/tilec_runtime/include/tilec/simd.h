/* The SIMD API that generated C is written in. Define one TC_TARGET_* before including this file.
 *
 * The lane types are f32, f64, i32, i64 and bool. Every vector type (vf32 ... vbool) has TC_LANES lanes, so vf64 and
 * vi64 are pairs of registers and one mask type serves them all. An op exists as v<type>_<op> and as <type>_<op>, both
 * with NumPy's semantics; which zero is the maximum or minimum of 0.0 and -0.0 is unspecified, as it is there.
 *
 * A target header defines TC_LANES, TC_REGISTERS, the vector types and the primitives that portable.h
 * lists. The files included after it derive the rest. Link with -lm. */
#ifndef TILEC_SIMD_H
#define TILEC_SIMD_H

#if defined(TC_TARGET_AVX512) + defined(TC_TARGET_AVX2) + defined(TC_TARGET_NEON) + defined(TC_TARGET_SCALAR) != 1
#error "define exactly one of TC_TARGET_AVX512, TC_TARGET_AVX2, TC_TARGET_NEON and TC_TARGET_SCALAR"
#endif

#include "simd/scalar.h"

#if defined(TC_TARGET_AVX512)
#include "simd/avx512.h"
#elif defined(TC_TARGET_AVX2)
#include "simd/avx2.h"
#elif defined(TC_TARGET_NEON)
#include "simd/neon.h"
#else
#include "simd/portable.h"
#endif

#include "simd/derived.h"
#include "simd/memory.h"
#include "simd/bits.h"
#include "simd/compress.h"
#include "simd/running.h"
#include "simd/transposed.h"

#if defined(TC_TARGET_SCALAR)
#include "math/libm.h"
#else
#include "math/vector.h"
#endif

#endif
