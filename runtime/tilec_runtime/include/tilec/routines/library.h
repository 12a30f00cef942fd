/* Routines that are too large to compile with each kernel are built once per target, from the .c files here. */
#pragma once

#include "../kernel/context.h"
#include "../simd.h"

/* Libraries for several targets may be loaded into one process, so their symbols carry the target's name. */
#if defined(TC_TARGET_AVX512)
#define TC_ROUTINE(name) __asm__(#name "_avx512")
#elif defined(TC_TARGET_AVX2)
#define TC_ROUTINE(name) __asm__(#name "_avx2")
#elif defined(TC_TARGET_NEON)
#define TC_ROUTINE(name) __asm__(#name "_neon")
#else
#define TC_ROUTINE(name) __asm__(#name "_scalar")
#endif
