/* The maths functions that differ between f32 and f64 only in their tables. vector.h includes this for each. */

/* What rounding leaves of pi / 2. */
#define HALF_PI_REST (WIDE ? 6.123233995736766e-17 : -4.371139e-08)

TC_OP Floats F(tan)(Floats x) { return F(div)(F(sin)(x), F(cos)(x)); }

/* quarters * pi / 2 - angle */
TC_OP Floats F(back_from)(int quarters, Floats angle) {
    return F(add)(F(sub)(F(splat)(quarters * HALF_PI_REST), angle), F(splat)(quarters * 1.5707963267948966));
}

TC_OP Floats F(atan_to_one)(Floats r) {
    Floats square = F(mul)(r, r);
    return F(fma)(F(mul)(POLYNOMIAL(square, atan), square), r, r);
}

TC_OP Floats F(atan)(Floats x) {
    Floats a = F(abs)(x);
    vbool steep = F(gt)(a, F(splat)(1));
    Floats angle = F(atan_to_one)(F(where)(steep, F(reciprocal)(a), a));
    return F(with_sign_of)(F(where)(steep, F(back_from)(1, angle), angle), x);
}

TC_OP Floats F(atan2)(Floats y, Floats x) {
    Floats up = F(abs)(y), along = F(abs)(x), zero = F(splat)(0);
    vbool steep = F(gt)(up, along);
    Floats ratio = F(div)(F(where)(steep, along, up), F(where)(steep, up, along));
    Floats angle = F(atan_to_one)(F(where)(F(eq)(up, along), F(sign)(up), ratio)); /* 0 / 0, and inf / inf */
    angle = F(where)(steep, F(back_from)(1, angle), angle);
    vbool behind = F(lt)(F(with_sign_of)(F(splat)(1), x), zero);
    return F(with_sign_of)(F(where)(behind, F(back_from)(2, angle), angle), y);
}

/* asin |x| up to 1/2, and from there acos |x|, which is twice the asin of sqrt((1 - |x|) / 2). */
TC_OP Floats F(nearer_angle)(Floats x, vbool *is_acos) {
    Floats a = F(abs)(x), half = F(splat)(0.5);
    *is_acos = F(gt)(a, half);
    Floats square = F(where)(*is_acos, F(fma)(a, F(neg)(half), half), F(mul)(a, a));
    Floats r = F(where)(*is_acos, F(mul)(F(sqrt)(square), F(splat)(2)), a);
    return F(fma)(F(mul)(POLYNOMIAL(square, asin), square), r, r);
}

TC_OP Floats F(asin)(Floats x) {
    vbool is_acos;
    Floats angle = F(nearer_angle)(x, &is_acos);
    return F(with_sign_of)(F(where)(is_acos, F(back_from)(1, angle), angle), x);
}

TC_OP Floats F(acos)(Floats x) {
    vbool is_acos;
    Floats angle = F(nearer_angle)(x, &is_acos);
    Floats steep = F(where)(F(lt)(x, F(splat)(0)), F(back_from)(2, angle), angle);
    return F(where)(is_acos, steep, F(back_from)(1, F(with_sign_of)(angle, x)));
}

/* Far from 0 these square exp(|x| / 2), as exp(|x|) overflows before they do. */
TC_OP Floats F(sinh)(Floats x) {
    Floats a = F(abs)(x), half = F(splat)(0.5);
    vbool far = F(gt)(a, F(splat)(WIDE ? 709 : 88));
    Floats u = F(expm1)(F(where)(far, F(mul)(a, half), a));
    Floats near = F(mul)(half, F(add)(u, F(div)(u, F(add)(u, F(splat)(1)))));
    return F(with_sign_of)(F(where)(far, F(mul)(F(mul)(half, u), u), near), x);
}

TC_OP Floats F(cosh)(Floats x) {
    Floats a = F(abs)(x), half = F(splat)(0.5);
    vbool far = F(gt)(a, F(splat)(WIDE ? 709 : 88));
    Floats e = F(exp)(F(where)(far, F(mul)(a, half), a)), halved = F(mul)(half, e);
    return F(where)(far, F(mul)(halved, e), F(add)(halved, F(div)(half, F(at_most)(e, F(splat)(0x1p60)))));
}

/* The exponential would magnify the rounding of a^2, so what that loses is put back. */
TC_OP Floats F(erfc)(Floats x) {
    Floats a = F(at_most)(F(abs)(x), F(splat)(WIDE ? 27.3 : 10.1)), square = F(mul)(a, a), two = F(splat)(2);
    Floats t = F(fma)(two, F(div)(a, F(add)(a, F(splat)(4))), F(splat)(-1));
    Floats scaled = F(div)(POLYNOMIAL(t, erfc), F(fma)(a, two, F(splat)(1)));
    Floats tail = F(mul)(F(exp)(F(neg)(square)), F(fma)(F(fma)(F(neg)(a), a, square), scaled, scaled));
    return F(where)(F(lt)(x, F(splat)(0)), F(sub)(two, tail), tail);
}

#undef Floats
#undef HALF_PI_REST
#undef F
#undef POLYNOMIAL
#undef WIDE
