/* How a thread rounds, and whether it flushes subnormals to zero. Each thread has a mode of its own. */
#ifndef TILEC_KERNEL_FLOAT_MODE_H
#define TILEC_KERNEL_FLOAT_MODE_H

#include <stdint.h>

#if defined(__x86_64__)
typedef uint32_t tc_float_mode;
static inline void tc_get_float_mode(tc_float_mode *mode) { __asm__ volatile("stmxcsr %0" : "=m"(*mode)); }
static inline void tc_set_float_mode(const tc_float_mode *mode) { __asm__ volatile("ldmxcsr %0" ::"m"(*mode) : "memory"); }
#elif defined(__aarch64__)
typedef uint64_t tc_float_mode;
static inline void tc_get_float_mode(tc_float_mode *mode) { __asm__ volatile("mrs %0, fpcr" : "=r"(*mode)); }
static inline void tc_set_float_mode(const tc_float_mode *mode) { __asm__ volatile("msr fpcr, %0" ::"r"(*mode) : "memory"); }
#else /* This would do everywhere, but it is slower and needs libm. */
#include <fenv.h>
typedef fenv_t tc_float_mode;
static inline void tc_get_float_mode(tc_float_mode *mode) { fegetenv(mode); }
static inline void tc_set_float_mode(const tc_float_mode *mode) { fesetenv(mode); }
#endif

#endif
