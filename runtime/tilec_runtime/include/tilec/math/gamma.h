/* The logarithm of the gamma function. */
#pragma once

#include "f64.h"
#include "tables.h"

/* Below 7.5, gamma(x + 1) = x gamma(x) leads to within 1/2 of 2. From there, Stirling's series serves. */
TC_OP vf64 vf64_lgamma_of_positive(vf64 x) {
    enum { FIRST_LARGE = 8 };
    vf64 one = vf64_splat(1), n = vf64_round(x), d = vf64_sub(x, n), factors = one;
    TC_UNROLLED for (int k = 2; k < FIRST_LARGE - 1; k++)
        factors = vf64_where_lt(vf64_splat(k), n, vf64_mul(factors, vf64_add(d, vf64_splat(k))), factors);
    factors = vf64_where_lt(n, vf64_splat(2), vf64_where_lt(n, one, vf64_fma(x, x, x), x), factors);
    vf64 logarithm = vf64_log(vf64_where_lt(n, vf64_splat(FIRST_LARGE), factors, x));
    vf64 shift = vf64_where_lt(n, vf64_splat(2), vf64_sub(vf64_splat(0), logarithm), logarithm);
    vf64 small = vf64_fma(d, TC_POLYNOMIAL(vf64, d, tc_lgamma_f64), shift);

    vf64 inverse = vf64_reciprocal(x), series = TC_POLYNOMIAL(vf64, vf64_mul(inverse, inverse), tc_stirling_f64);
    vf64 rest = vf64_fma(series, inverse, vf64_splat(0.4189385332046727)); /* (log(2 pi) - 1) / 2 */
    vf64 large = vf64_fma(vf64_sub(x, vf64_splat(0.5)), vf64_sub(logarithm, one), rest);
    return vf64_where_lt(n, vf64_splat(FIRST_LARGE), small, large);
}

/* |gamma(-a) gamma(a)| = pi / |a sin(pi a)| */
TC_OUTLINED vf64 vf64_lgamma(vf64 x) {
    vf64 a = vf64_abs(x), result = vf64_lgamma_of_positive(a), pi = vf64_splat(3.141592653589793);
    vbool reflected = vbool_and(vf64_lt(x, vf64_splat(-0x1p-60)), vf64_isfinite(result));
    if (!vbool_any(reflected)) return result;
    vf64 sine = vf64_abs(vf64_sin(vf64_mul(pi, vf64_sub(a, vf64_round(a)))));
    return vf64_where(reflected, vf64_sub(vf64_log(vf64_div(pi, vf64_mul(a, sine))), result), result);
}

TC_UNARY(vf32, lgamma, vf32_from_f64(vf64_lgamma(vf64_from_f32(a))))
