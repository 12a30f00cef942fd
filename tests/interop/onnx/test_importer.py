"""What the importer makes of dynamic sizes, functions, external data and bad files."""

import random

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tilec
from onnx_models import encoder, model_of, normal, onnx, reference, save

LAYER = "layer (float[n, 40] x) => (float[n, 30] y) { y = MatMul(x, w) }"


@pytest.fixture(autouse=True)
def _interpreted(monkeypatch, tmp_path):
    monkeypatch.setenv("TILEC_INTERPRET", "1")
    monkeypatch.chdir(tmp_path)


def agreeing(text, *calls, opset=17, **weights):
    model = tilec.compile(save("m.onnx", text, opset, **weights))
    for inputs in calls:
        assert_allclose(model(*inputs), reference("m.onnx", *inputs)[0], atol=1e-5, strict=True)
    return model


def test_a_cache_may_be_empty_and_the_mask_that_covers_it_follows():
    text = """step (float[past, 4] cache, float[new, 4] x, float[total, 1] mask) => (float[total, 4] y) {
        all = Concat<axis = 0>(cache, x) y = Mul(all, mask) }"""
    model = agreeing(
        text, *((normal(past, 4), normal(new, 4), normal(past + new, 1)) for past, new in ((0, 3), (5, 1)))
    )
    assert str(model.inputs[2]) == "mask: fp32[past + new, 1]"


def test_sizes_are_followed_through_floats():
    text = """half (float[1, 2, h, w] x) => (float[1, 2, ?, ?] y) <float[4] by = {1, 1, 0.5, 1.5}> {
        s = Shape(x) f = Cast<to = 1>(s) g = Mul(f, by) r = Floor(g) sizes = Cast<to = 7>(r)
        y = Resize<mode = "cubic">(x, , , sizes) }"""
    agreeing(text, [normal(1, 2, 7, 5)], [normal(1, 2, 4, 9)])


def test_a_branch_on_a_size_is_compiled_one_way_and_refuses_the_other():
    text = """branch (float[n] x) => (float[n] y) <int64 few = {3}> {
        n = Size(x) many = Greater(n, few)
        y = If(many) <then_branch = a () => (float[n] r) { r = Neg(x) },
                      else_branch = b () => (float[n] s) { s = Abs(x) }> }"""
    with pytest.raises(tilec.ArgumentError, match="when n is 3"):
        agreeing(text, [normal(4)])(normal(3))
    assert_array_equal(tilec.compile("m.onnx", (normal(2),))(normal(3)), abs(normal(3)))
    assert str(tilec.compile("m.onnx", dynamic_shapes={"n": 9}).inputs[0]) == "x: fp32[9]"


def test_a_models_own_functions_are_inlined_with_their_attributes():
    text = """main (float[n] x) => (float[n] y) { t = own.Leaky<slope = 0.5>(x) y = own.Leaky(t) }
    <domain: "own", opset_import: ["": 17]>
    Leaky <slope: float = 0.25> (a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }"""
    assert_array_equal(tilec.compile(save("m.onnx", text))(np.float32([-8, 8])), [-1, 8])


def test_softmax_has_its_old_meaning_in_an_old_opset():
    model, x = (
        tilec.compile(save("m.onnx", "m (float[2, 3, 4] x) => (float[2, 3, 4] y) { y = Softmax(x) }", 11)),
        normal(2, 3, 4),
    )
    assert_allclose(model(x), np.exp(x) / np.exp(x).sum((1, 2), keepdims=True), rtol=1e-5)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_a_dynamically_quantised_product_gives_the_same_integers(dtype, monkeypatch):
    monkeypatch.delenv("TILEC_INTERPRET")
    text = """q (float[n, 70] x) => (int32[n, 20] y) { codes, scale, zero = DynamicQuantizeLinear(x)
        y = MatMulInteger(codes, w, zero, zeros) }"""
    w = np.random.default_rng(0).integers(256, size=(71, 20)).astype(dtype)
    agreeing(text, [normal(1, 70)], [normal(9, 70)], [np.zeros((2, 70), np.float32)], w=w[1:], zeros=w[0])


def test_all_that_is_lacking_is_listed_at_once():
    text = """m (float[3, 3] x, int64[1] s) => (float a, float[?] b, float[3, 3] c) {
        u = Unique(x) a = RNN(u, x, x) b = Reshape(x, s) d = own.Mystery(x) e = Relu<fancy = 1>(x) c = Add(d, e)
        unused = NonZero(x) }"""
    with pytest.raises(tilec.ArgumentError) as caught:
        tilec.compile(save("m.onnx", text))
    assert str(caught.value).splitlines()[1:] == [
        "  Unique: tilec lacks it (in u)",
        "  RNN: tilec lacks it (in a)",
        "  Reshape: tilec lacks it with shapes that only the data decide (in b)",
        "  own.Mystery: tilec lacks it (in d)",
        "  Relu: tilec lacks it with the attribute fancy (in e)",
    ]


def with_external_data(folder, location):
    folder.mkdir(exist_ok=True)
    model = model_of(LAYER, w=normal(40, 30))
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], str(location), offset=8)
    model.graph.initializer[0].ClearField("raw_data")
    (folder / "m.onnx").write_bytes(model.SerializeToString())
    return folder / "m.onnx"


def test_external_data_is_read_from_the_models_folder_alone(tmp_path):
    folder, data = tmp_path / "model", bytes(8) + normal(40, 30).tobytes()
    path = with_external_data(folder, "w.bin")
    with pytest.raises(tilec.ArgumentError, match="no such file"):
        tilec.compile(path)
    (folder / "w.bin").write_bytes(data[:-4])
    with pytest.raises(tilec.ArgumentError, match="damaged"):
        tilec.compile(path)
    (folder / "w.bin").write_bytes(data)
    assert_allclose(tilec.compile(path)(normal(2, 40)), normal(2, 40) @ normal(40, 30), atol=1e-4)
    (tmp_path / "outside.bin").write_bytes(data)
    (folder / "link.bin").symlink_to(tmp_path / "outside.bin")
    for location in ("../outside.bin", tmp_path / "outside.bin", "link.bin"):
        with pytest.raises(tilec.ArgumentError, match="outside its folder"):
            tilec.compile(with_external_data(folder, location))


def test_a_damaged_file_is_refused_or_compiles(tmp_path):
    """Most of a file is weights, so the changes go to the graph that comes before them."""
    whole, chooser, refused = encoder(path := tmp_path / "m.onnx").read_bytes(), random.Random(0), 0
    for trial in range(150):
        at = chooser.randrange(1100)
        path.write_bytes(
            whole[:at] + bytes([chooser.randrange(256)]) + whole[at + 1 :] if trial % 10 else whole[: at * 40]
        )
        try:
            tilec.compile(path)
        except tilec.ArgumentError:
            refused += 1
    assert refused > 100


def test_a_scaled_operand_that_is_also_the_bias_keeps_its_scale():
    text = "g (float[4, 4] x) => (float[4, 4] y) <float h = {0.5}> { a = Mul(x, h) y = Gemm(a, w, a) }"
    agreeing(text, [normal(4, 4)], w=normal(4, 4))


def test_attention_to_an_empty_cache_gives_zeros():
    text = """g (float[2, n] s, float[n, 3] v) => (float[2, 3] y, float[?, 3] longer) {
        longer = Concat<axis = 0>(v, v) t = Concat<axis = 1>(s, s) p = Softmax(t) y = MatMul(p, longer) }"""
    assert_array_equal(tilec.compile(save("m.onnx", text))(normal(2, 0), normal(0, 3))[0], np.zeros((2, 3)))


@pytest.mark.parametrize(
    ("arithmetic", "good", "bad", "reason"),
    [
        ("f = Cast<to = 1>(s) q = Div(f, c) r = Mul(q, c)", 82, 8, "must be a whole number"),
        ("r = Cast<to = 2>(s)", 255, 300, "does not fit in uint8"),
        ("r = Cast<to = 10>(s)", 2048, 2049, "does not fit in fp16"),
    ],
)
def test_sizes_that_a_dtype_would_round_or_wrap_are_refused(arithmetic, good, bad, reason):
    text = f"""g (float[n] x) => (float[?] y) <float c = {{41}}> {{
        s = Shape(x) {arithmetic} size = Cast<to = 7>(r) y = ConstantOfShape(size) }}"""
    model = tilec.compile(save("m.onnx", text), (normal(41),))
    assert model(normal(good)).shape == (good,)
    with pytest.raises(tilec.ArgumentError, match=reason):
        model(normal(bad))


def test_an_exponent_is_not_rounded_to_its_base():
    text = "g (float16[1] x, int64[1] n) => (float16[1] y) { y = Pow(x, n) }"
    assert tilec.compile(save("m.onnx", text))(np.float16([-1]), np.int64([2049])) == -1
