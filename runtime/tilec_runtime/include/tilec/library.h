/* Routines that are too large to compile with each kernel are built once per target, from the .c files here. */
#pragma once

#include "simd.h"

/* An exported kernel includes the .c files instead, and keeps their routines to itself. */
#ifdef TC_EXPORTED
#define TC_LINKAGE static
#else
#define TC_LINKAGE
#endif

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
