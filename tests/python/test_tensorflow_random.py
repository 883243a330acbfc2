"""TensorFlow's random operators."""

import numpy as np
import pytest
from tensorflow_graphs import output_flags, save, tf, trace

X = np.float32([0])


def run(ferrule, folder, function, **options):
    graph_def, expected = trace(function, [X], **options)
    got = ferrule.run(save(graph_def, folder), {"x0": X}, *output_flags(expected), "--seed", 1)
    for name, value in expected.items():
        assert (got[name].dtype, got[name].shape) == (value.dtype, value.shape)
    return [got[name] for name in expected]


def test_distributions(ferrule, tmp_path):
    def draws(x):
        size = [30_000]
        reals = [tf.random.normal(size) + x, tf.random.truncated_normal(size), tf.random.uniform(size, seed=4)]
        choices = tf.random.categorical(tf.math.log([[0.25, 0.75]]), size[0])
        return reals, tf.random.uniform(size, -2, 3, tf.int32), choices, tf.random.shuffle(tf.range(100))

    normal, truncated, uniform, whole, choices, shuffled = run(ferrule, tmp_path, draws)
    moments = [normal.mean(), normal.std(), truncated.std(), uniform.mean(), choices.mean()]
    assert moments == pytest.approx([0, 1, 0.8796, 0.5, 0.75], abs=0.02)
    assert np.abs(truncated).max() <= 2
    assert np.bincount(whole + 2) / whole.size == pytest.approx([0.2] * 5, abs=0.01)
    assert sorted(shuffled) == list(range(100)) != list(shuffled)


@pytest.mark.parametrize("old_control_flow", [False, True])
def test_every_trip_draws_afresh(ferrule, tmp_path, old_control_flow):
    def draw():
        return tf.random.uniform([2])

    def repeat(body, start):
        def trip(i, values):
            return i + 1, tf.concat([values, body()], 0)

        return tf.while_loop(lambda i, _: i < 3, trip, [0, start], [tf.TensorShape([]), tf.TensorShape([None])])[1]

    def loops(x):
        called = draw if old_control_flow else tf.function(draw, autograph=False)
        return repeat(lambda: tf.concat([draw(), repeat(called, tf.zeros([0]))], 0), x)

    [values] = run(ferrule, tmp_path, loops, old_control_flow=old_control_flow)
    assert len(set(values)) == values.size == 25
