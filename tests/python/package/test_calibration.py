"""Builds in INT8 and FP8 from samples, and their bound on the error."""

import logging

import ferrule
import numpy as np
import pytest
from quantised_models import convolutional, error_of, images, parsed, tokens, transformer


def build(model, **options):
    return ferrule.build(model, **({"precision": "int8", "effort": 0} | options))


def measured(engine, model, x):
    return error_of(engine(x), ferrule.build(model, effort=0)(x))


@pytest.mark.parametrize(("precision", "most"), [("int8", 0.04), ("fp8", 0.1)])
@pytest.mark.parametrize(("make", "data", "layers"), [(convolutional, images, 7), (transformer, tokens, 4)])
def test_the_reported_error_is_what_new_inputs_get(precision, most, make, data, layers):
    built = build(make(), precision=precision, calibrate=data(64))
    engine = ferrule.load(built.to_bytes())
    report = engine.info.quantisation
    assert report == built.info.quantisation
    assert (report.calibration_samples, report.held_out_samples, report.widened) == (48, 16, {})
    assert report.quantised_layers == (5 if (precision, make) == ("fp8", convolutional) else layers)
    assert 1e-3 < report.errors["y"] < most
    assert measured(engine, make(), data(16, seed=5)) == pytest.approx(report.errors["y"], rel=0.3)
    assert len(engine.to_bytes()) < 0.36 * make().ByteSize()


def test_outliers_move_into_the_weights():
    plain, spiky = (build(transformer(outlier), calibrate=tokens(40)).info.quantisation for outlier in (1, 60))
    assert not spiky.widened
    assert spiky.errors["y"] < 1.3 * plain.errors["y"]


def test_a_rare_large_value_does_not_set_the_range():
    model = parsed("(float[N, 4096] x) => (float[N, 4] y) { y = MatMul(x, w) }", {"w": np.ones((4096, 4))})
    x = np.random.default_rng(0).laplace(size=(400, 4096)).astype(np.float32)
    low, high = build(model, calibrate=x, max_error=np.inf).info.quantisation.ranges["x"]
    assert 7 < high < 0.95 * np.abs(x).max()
    assert low == -high


def test_the_bias_takes_back_the_mean_error_of_the_weights():
    # All but the first weight of each column are a third of a step, and round to 0.
    weights = np.full((256, 8), 1 / 381)
    weights[0] = 1
    model = parsed("(float[N, 256] x) => (float[N, 8] y) { y = MatMul(x, w) }", {"w": weights})
    x = np.random.default_rng(0).uniform(0.9, 1.1, (64, 256)).astype(np.float32)
    assert measured(build(model, calibrate=x, ranges={"x": (0, 1.1)}, max_error=np.inf), model, x) < 0.01


@pytest.fixture(scope="module")
def fragile():
    """The layer `cancels` takes differences of nearly equal numbers."""
    rng = np.random.default_rng(0)
    weights = {"b": np.vstack([np.eye(32), -np.eye(32)]), "c": rng.standard_normal((32, 32)) / 6}
    text = """(float[N, 32] x) => (float[N, 32] y) {
        start = MatMul(x, c)   bent = Tanh(start)   doubles = MatMul(bent, c)   same = Softsign(doubles)
        pairs = Concat<axis=1>(same, same)   tilted = Mul(pairs, tilt)   cancels = MatMul(tilted, b)
        gain = Tanh(cancels)   y = MatMul(gain, c) }"""
    return parsed(text, weights | {"tilt": np.repeat([1.0, 1.01], 32)})


def rows(count, seed=0):
    return np.random.default_rng(seed).standard_normal((count, 32), np.float32)


def test_the_most_harmful_layers_stay_in_floats(fragile):
    assert measured(build(fragile, calibrate=rows(80), max_error=np.inf), fragile, rows(50, 1)) > 0.2
    engine = build(fragile, calibrate=rows(80))
    report = engine.info.quantisation
    assert ["cancels" in layer for layer in report.widened] == [True]
    assert report.quantised_layers == 3
    assert max(report.errors["y"], measured(engine, fragile, rows(50, 1))) < 0.1
    tight = build(fragile, calibrate=rows(80), max_error=report.errors["y"] * 0.8).info.quantisation
    assert len(tight.widened) > 1
    assert tight.errors["y"] <= tight.max_error
    assert not build(fragile, calibrate=rows(80), keep_float=["canc*"]).info.quantisation.widened


def test_compare_ranks_layers_by_harm(fragile):
    result = ferrule.compare(build(fragile, calibrate=rows(80), max_error=np.inf), rows(8, 1), model=fragile)
    assert not result.matches
    assert len(result.harm) == 4
    assert "cancels" in next(iter(result.harm))
    assert "--keep-float" in result.advice
    assert ferrule.compare(build(fragile, calibrate=rows(80)), rows(8, 1), model=fragile).matches


def test_the_report_has_the_ranges_to_build_again_without_samples(caplog):
    ranges = build(convolutional(), calibrate=images(40)).info.quantisation.ranges
    engine = build(convolutional(), ranges=ranges | {"unknown": (0, 1)})
    assert (engine.info.quantisation.quantised_layers, engine.info.quantisation.errors) == (7, {})
    assert measured(engine, convolutional(), images(8, 1)) < 0.04
    with caplog.at_level(logging.WARNING):
        assert build(convolutional(), ranges={"x": (-5, 5)}).info.quantisation.quantised_layers == 1
    assert "their inputs have no range" in caplog.text


def test_bytes_that_are_only_scaled_are_the_codes():
    text = """(uint8[N, 3, 8, 8] x) => (float[N, 4, 6, 6] y) {
        real = Cast<to=1>(x)   unit = Div(real, most)   y = Conv(unit, w) }"""
    weights = np.random.default_rng(0).integers(-127, 128, (4, 3, 3, 3)).astype(np.float32)
    weights[:, 0, 0, 0] = 127
    model = parsed(text, {"most": np.array(255.0), "w": weights})
    x = np.random.default_rng(1).integers(0, 200, (40, 3, 8, 8), np.uint8)
    assert build(model, calibrate=x).info.quantisation.errors["y"] < 1e-5


def test_samples_may_come_in_any_arrangement():
    def refilled():
        buffer = np.empty((4, 3, 16, 16), np.float32)
        for buffer[...] in images(40).reshape(10, 4, 3, 16, 16):
            yield {"x": buffer}

    whole = build(convolutional(), calibrate=images(40)).to_bytes()
    for samples in (list(images(40)), images(40)[:, None], {"x": images(40)}, refilled(), [images(40), images(40)]):
        assert build(convolutional(), calibrate=samples).to_bytes() == whole
    lengths = [tokens(1, seed=length, length=length) for length in range(2, 40)]
    assert build(transformer(), calibrate=lengths).info.quantisation.held_out_samples == 9


def test_half_precision_models_and_top_k():
    rng = np.random.default_rng(0)
    text = (
        """(float16[N, 32] x) => (float16[N, 5] y, int64[N, 5] i) { scores = MatMul(x, w)   y, i = TopK(scores, k) }"""
    )
    model = parsed(text, {"w": rng.standard_normal((32, 500)).astype(np.float16), "k": np.array([5])})
    report = build(model, calibrate=rows(60).astype(np.float16)).info.quantisation
    assert report.quantised_layers == 1
    assert set(report.errors) == {"y", "scores, before TopK"}


def with_nan(x):
    x[17, 0, 0, 3] = np.nan
    return x


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, ["int8 needs the range", "calibrate="]),
        ({"calibrate": images(1)}, ["too few"]),
        ({"calibrate": []}, ["no samples"]),
        ({"calibrate": np.zeros((50, 3, 16, 16), np.float32)}, ["constant"]),
        ({"calibrate": images(1).repeat(50, 0)}, ["constant", "all 50"]),
        ({"calibrate": with_nan(images(50))}, ['"x" is not finite', "sample 17", "element 3"]),
        ({"calibrate": images(50).transpose(0, 2, 3, 1)}, ['"x"', "16, 16, 3", "sample 0"]),
        ({"calibrate": images(50).astype(np.uint8)}, ['"x"', "uint8"]),
        ({"calibrate": {"z": images(50)}}, ['"z"']),
        ({"calibrate": ["cat.jpg"]}, ["takes arrays"]),
        ({"calibrate": images(50), "precision": "fp16"}, ["are for int8 and fp8", 'precision="int8"']),
        ({"calibrate": images(50), "max_error": 0}, ["cannot be 0"]),
        ({"calibrate": images(50), "keep_float": ["stemm"]}, ['"stemm"', '"stem"']),
        ({"ranges": {"x": (0, np.nan)}}, ['range of "x"']),
        ({"ranges": {"other": (0, 1)}}, ["none of the 1 ranges"]),
        ({"ranges": {"x": (0, 1)}, "max_error": 0.1}, ["needs samples"]),
    ],
)
def test_bad_input_is_named(options, words):
    with pytest.raises(ferrule.Error) as raised:
        build(convolutional(), **options)
    assert all(word in str(raised.value) for word in words), raised.value


def test_few_samples_and_made_up_ranges_are_marked(caplog):
    with caplog.at_level(logging.WARNING):
        build(convolutional(), calibrate=images(8))
        assert build(convolutional(), random_weights=True).info.has_random_weights
    assert "8 distinct calibration samples are too few" in caplog.text
    assert "ranges are random" in caplog.text


def test_a_quantised_engine_can_be_tuned_but_not_calibrated_again():
    engine = build(convolutional(), calibrate=images(40))
    assert ferrule.build(engine, shapes=(2, 3, 16, 16), effort=0).info.quantisation == engine.info.quantisation
    for options in ({"precision": "fp32"}, {"calibrate": images(40)}):
        with pytest.raises(ferrule.Error, match="build from the model"):
            ferrule.build(engine, **options)


def test_progress_is_reported_and_can_end_the_build():
    seen = []
    build(convolutional(), calibrate=images(40), progress=lambda *progress: seen.append(progress))
    assert ("calibrating", 29, 30) in seen
    with pytest.raises(ZeroDivisionError):
        build(convolutional(), calibrate=images(40), progress=lambda _activity, done, _total: 1 / (done - 5))
