"""The C kernels that driver.c runs: a thin wrapper around each name in the SIMD API."""

from .vocabulary import LANE_TYPES, NUMBERS, OPS, REDUCTIONS, STORAGE

EACH_ELEMENT = "for (int64_t i = 0; i < r->n; i++)"
EACH_VECTOR = "for (int64_t i = 0; i < r->n; i += TC_LANES)"
FAR_STRIDE = 2**31 + 2**16
FAR_STORAGE = ("u8", "f32")

# Constant (stride, count) pairs; None is given at run time. Dtypes of one size share paths, so one takes them all.
EVERY_PATH = [(-1, 1), (2, 1), (2, 2), (3, 1), (3, 2), (3, 3), (4, 1), (4, 3), (4, 4), (6, 6)]
EVERY_PATH += [(12, 12), (None, 2), (None, 1), (None, 3), (None, 5), (None, 16), (None, 19)]
TRANSPOSED_SHAPES = {s: EVERY_PATH if s in ("u8", "u16", "f32", "f64") else [(3, 3)] for s in STORAGE}


def kernel(types, body):
    """A function body whose arrays, of the given storage types, are named a0, a1 and so on."""
    return "".join(f"{STORAGE[t].element} *a{i} = arrays[{i}]; " for i, t in enumerate(types)) + body


def with_constant_n(statement, constants):
    """Runs a statement with n = r->n, which the C compiler knows if it is one of the constants."""
    cases = [f"if ({n} <= TC_LANES && r->n == {n}) {{ int64_t n = {n}; {statement} }}" for n in constants]
    return " else ".join([*cases, f"{{ int64_t n = r->n; {statement} }}"])


def elementwise_kernels():
    for name, op in OPS.items():
        for v, loop in (("", EACH_ELEMENT), ("v", EACH_VECTOR)):
            operands = ", ".join(f"{v}load_{t}(a{i + 1} + i)" for i, t in enumerate(op.operands))
            body = f"{loop} {v}store_{op.result}(a0 + i, {v}{name}({operands}));"
            yield v + name, kernel((op.result, *op.operands), body)


def memory_kernels():
    """Array 0 is the result, so it is the memory for a store and the lanes for a load."""
    for s, storage in STORAGE.items():
        t = storage.lane
        for v, loop in (("", EACH_ELEMENT), ("v", EACH_VECTOR)):
            yield f"{v}load_{s}", kernel((t, s), f"{loop} {v}store_{t}(a0 + i, {v}load_{s}(a1 + i));")
            yield f"{v}store_{s}", kernel((s, t), f"{loop} {v}store_{s}(a0 + i, {v}load_{t}(a1 + i));")
        constants = ["1", "2", "4", "6"] if s in ("f32", "f64") else []
        for form, arguments, known in (("n", "", constants), ("strided", " + r->origin, r->stride", [])):
            load = f"vstore_{t}(a0, vload_{s}_{form}(a1{arguments}, n));"
            store = f"vstore_{s}_{form}(a0{arguments}, vload_{t}(a1), r->n);"
            yield f"vload_{s}_{form}", kernel((t, s), with_constant_n(load, known))
            yield f"vstore_{s}_{form}", kernel((s, t), store)
        gather = f"vstore_{t}(a0, vgather_{s}(a1 + r->origin, vload_i64(a2), n));"
        yield f"vgather_{s}", kernel((t, s, "i64"), with_constant_n(gather, ["TC_LANES"]))
    for s in FAR_STORAGE:
        body = f"""
            __typeof__(a0) far = map_islands(r->n, r->stride * (int64_t)sizeof *a0, GUARD_BYTES);
            vstore_{s}_strided(far, r->stride, vload_{s}(a1), r->n);
            vstore_{s}(a0, vload_{s}_strided(far + (r->n - 1) * r->stride, -r->stride, r->n));"""
        yield f"reverse_far_apart_{s}", kernel((s, s), body)


def transposed_kernels():
    """As above. The number of columns is r->count, unless it is a constant."""
    for s, storage in STORAGE.items():
        t = storage.lane
        for shape in [(None, None), *TRANSPOSED_SHAPES[s]]:
            stride, count = (
                f"r->{name}" if x is None else x for name, x in zip(("stride", "count"), shape, strict=True)
            )
            start, each = f"v{t} columns[{shape[1] or 64}];", f"for (int c = 0; c < {count}; c++)"
            load = f"vload_{s}_transposed(columns, a1 + r->origin, {stride}, {count}, n);"
            store = f"vstore_{s}_transposed(a0 + r->origin, {stride}, columns, {count}, n);"
            load, store = (with_constant_n(access, ["TC_LANES"]) for access in (load, store))
            unload, reload = (
                f"vstore_{t}(a0 + c * TC_LANES, columns[c]);",
                f"columns[c] = vload_{t}(a1 + c * TC_LANES);",
            )
            yield transposed_name("vload", s, *shape), kernel((t, s), f"{start} {load} {each} {unload}")
            yield transposed_name("vstore", s, *shape), kernel((s, t), f"{start} {each} {reload} {store}")


def transposed_name(access, s, stride, count):
    return f"{access}_{s}_transposed_{stride}_{count}".replace("-", "minus")


def cross_lane_kernels():
    def per_vector(result, t, function):
        return function, kernel((result, t), f"{EACH_VECTOR} a0[i / TC_LANES] = {function}(vload_{t}(a1 + i));")

    for t in NUMBERS:
        yield from (per_vector(t, t, f"v{t}_reduce_{op}") for op in REDUCTIONS)
        for name in (*(f"v{t}_running_{op}" for op in ("add", "maximum", "minimum")), f"v{t}_splat_last"):
            yield name, kernel((t, t), f"{EACH_VECTOR} vstore_{t}(a0 + i, {name}(vload_{t}(a1 + i)));")
    yield per_vector("bool", "bool", "vbool_any")
    yield per_vector("bool", "bool", "vbool_all")
    yield per_vector("i32", "bool", "vbool_find")
    for t in LANE_TYPES:
        body = f"vstore_{t}(a0, v{t}_splat(v{t}_lane(vload_{t}(a1), (int)r->n)));"
        yield f"splat_lane_{t}", kernel((t, t), body)
    yield "iota", kernel(("i32", "i64"), "vstore_i32(a0, vi32_iota()); vstore_i64(a1, vi64_iota());")
    yield "vbool_first", kernel(("bool",), "vstore_bool(a0, vbool_first(r->n));")
    yield "vf32_transpose", kernel(("f32",), "vf32_transpose((vf32 *)a0);")
    yield "sizes", kernel(("i32",), "a0[0] = TC_LANES; a0[1] = TC_REGISTERS;")


def order_kernels():
    for t in NUMBERS:
        for descending in (0, 1):
            body = f"tc_order_{t}(a1, r->n, r->count, {descending}, a0, a2);"
            yield f"order_{t}_{descending}", kernel(("i64", t, "i64"), body)


KERNELS = dict(
    [*elementwise_kernels(), *memory_kernels(), *transposed_kernels(), *cross_lane_kernels(), *order_kernels()]
)


def source():
    signature = "(const Request *r, void **arrays)"
    functions = [f"static void run_{name}{signature} {{ (void)r; {body} }}" for name, body in KERNELS.items()]
    table = f"static void (*const kernels[]){signature} = {{{', '.join(f'run_{name}' for name in KERNELS)}}};"
    return "\n".join([*functions, table, ""])
