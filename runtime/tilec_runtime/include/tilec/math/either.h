/* The functions that differ between f32 and f64 only in their tables. vector.h includes this for each. */

/* What rounding leaves of pi / 2. */
#define HALF_PI_REST (WIDE ? 6.123233995736766e-17 : -4.371139e-08)

TC_OP Vector V(tan)(Vector x) { return V(div)(V(sin)(x), V(cos)(x)); }

/* quarters * pi / 2 - angle */
TC_OP Vector V(back_from)(int quarters, Vector angle) {
    return V(add)(V(sub)(V(splat)(quarters * HALF_PI_REST), angle), V(splat)(quarters * 1.5707963267948966));
}

TC_OP Vector V(atan_to_one)(Vector r) {
    Vector square = V(mul)(r, r);
    return V(fma)(V(mul)(POLYNOMIAL(square, atan), square), r, r);
}

TC_OP Vector V(atan)(Vector x) {
    Vector a = V(abs)(x);
    vbool steep = V(gt)(a, V(splat)(1));
    Vector angle = V(atan_to_one)(V(where)(steep, V(reciprocal)(a), a));
    return V(with_sign_of)(V(where)(steep, V(back_from)(1, angle), angle), x);
}

TC_OP Vector V(atan2)(Vector y, Vector x) {
    Vector up = V(abs)(y), along = V(abs)(x), zero = V(splat)(0);
    vbool steep = V(gt)(up, along);
    Vector ratio = V(div)(V(where)(steep, along, up), V(where)(steep, up, along));
    Vector angle = V(atan_to_one)(V(where)(V(eq)(up, along), V(sign)(up), ratio)); /* 0 / 0, and inf / inf */
    angle = V(where)(steep, V(back_from)(1, angle), angle);
    vbool behind = V(lt)(V(with_sign_of)(V(splat)(1), x), zero);
    return V(with_sign_of)(V(where)(behind, V(back_from)(2, angle), angle), y);
}

/* asin |x| up to 1/2, and from there acos |x|, which is twice the asin of sqrt((1 - |x|) / 2). */
TC_OP Vector V(nearer_angle)(Vector x, vbool *is_acos) {
    Vector a = V(abs)(x), half = V(splat)(0.5);
    *is_acos = V(gt)(a, half);
    Vector square = V(where)(*is_acos, V(fma)(a, V(neg)(half), half), V(mul)(a, a));
    Vector r = V(where)(*is_acos, V(mul)(V(sqrt)(square), V(splat)(2)), a);
    return V(fma)(V(mul)(POLYNOMIAL(square, asin), square), r, r);
}

TC_OP Vector V(asin)(Vector x) {
    vbool is_acos;
    Vector angle = V(nearer_angle)(x, &is_acos);
    return V(with_sign_of)(V(where)(is_acos, V(back_from)(1, angle), angle), x);
}

TC_OP Vector V(acos)(Vector x) {
    vbool is_acos;
    Vector angle = V(nearer_angle)(x, &is_acos);
    Vector steep = V(where)(V(lt)(x, V(splat)(0)), V(back_from)(2, angle), angle);
    return V(where)(is_acos, steep, V(back_from)(1, V(with_sign_of)(angle, x)));
}

/* Far from 0 these square exp(|x| / 2), as exp(|x|) overflows before they do. */
TC_OP Vector V(sinh)(Vector x) {
    Vector a = V(abs)(x), half = V(splat)(0.5);
    vbool far = V(gt)(a, V(splat)(WIDE ? 709 : 88));
    Vector u = V(expm1)(V(where)(far, V(mul)(a, half), a));
    Vector near = V(mul)(half, V(add)(u, V(div)(u, V(add)(u, V(splat)(1)))));
    return V(with_sign_of)(V(where)(far, V(mul)(V(mul)(half, u), u), near), x);
}

TC_OP Vector V(cosh)(Vector x) {
    Vector a = V(abs)(x), half = V(splat)(0.5);
    vbool far = V(gt)(a, V(splat)(WIDE ? 709 : 88));
    Vector e = V(exp)(V(where)(far, V(mul)(a, half), a)), halved = V(mul)(half, e);
    return V(where)(far, V(mul)(halved, e), V(add)(halved, V(div)(half, V(at_most)(e, V(splat)(0x1p60)))));
}

/* The exponential would magnify the rounding of a^2, so what that loses is put back. */
TC_OP Vector V(erfc)(Vector x) {
    Vector a = V(at_most)(V(abs)(x), V(splat)(WIDE ? 27.3 : 10.1)), square = V(mul)(a, a), two = V(splat)(2);
    Vector t = V(fma)(two, V(div)(a, V(add)(a, V(splat)(4))), V(splat)(-1));
    Vector scaled = V(div)(POLYNOMIAL(t, erfc), V(fma)(a, two, V(splat)(1)));
    Vector tail = V(mul)(V(exp)(V(neg)(square)), V(fma)(V(fma)(V(neg)(a), a, square), scaled, scaled));
    return V(where)(V(lt)(x, V(splat)(0)), V(sub)(two, tail), tail);
}

#undef Vector
#undef HALF_PI_REST
#undef V
#undef POLYNOMIAL
#undef WIDE
