from functools import partial
from pathlib import Path

import keras
import numpy as np
import pytest
import reference
import tensorflow as tf
from helpers import randomise

from zoo.layers import (
    Attention,
    Dice,
    DinAttention,
    Encoder,
    HstuEncoder,
    LocalTimePosition,
    MaskedConv1D,
    SubspaceMixing,
)
from zoo.layers.masking import zero_padding

LENGTHS = np.array([0, 1, 4, 7, 11])
WIDTH = 12


def inputs(count=3, padding=np.nan):
    rng = np.random.default_rng(1)
    mask = np.arange(LENGTHS.max()) < LENGTHS[:, None]
    sequence = np.where(mask[..., None], rng.normal(size=(*mask.shape, WIDTH)), padding).astype(np.float32)
    return {
        "sequence": sequence,
        "mask": mask,
        "candidates": rng.normal(size=(len(mask), count, WIDTH)).astype(np.float32),
        "timestamps": np.cumsum(rng.integers(3, size=mask.shape), axis=1).astype(np.float32),
    }


def run(layer, *arguments):
    """The layer's output, once its weights are random."""
    layer(*arguments)
    return keras.tree.map_structure(np.asarray, randomise(layer)(*arguments))


def assert_rows(actual, formula, tokens=None):
    """Each row is `formula(row, length)`, followed by zeros."""
    for row, length in enumerate(LENGTHS):
        expected = np.reshape(formula(row, length), (-1, WIDTH))
        np.testing.assert_allclose(actual[row, : len(expected)], expected, atol=3e-5, equal_nan=False)
        assert not actual[row, len(expected) : tokens].any()


@pytest.mark.parametrize("name", ["small", "wide"])
def test_ccformer_layers_match_the_articles_code(name):
    golden = np.load(Path(__file__).parent / "golden" / f"{name}.npz")
    size, mask, sequence = int(golden["group_size"]), golden["mask"], tf.constant(golden["sequence"])
    position = LocalTimePosition(group_size=size, beta=float(golden["beta"]))
    mixing = SubspaceMixing(size, channel_width=int(golden["channel_width"]), expansion=int(golden["expansion"]))
    compression = MaskedConv1D(kernel_size=3, strides=2)

    def chain():
        encoded = position(sequence, golden["timestamps"], mask)
        mixed = mixing(encoded, mask)
        return encoded, mixed, *compression(mixed, mask)

    chain()
    position.set_weights([golden[key] for key in ("raw_alpha", "raw_gamma", "position")])
    mixing.set_weights([golden[key] for key in ("gate", "value", "output")])
    compression.set_weights([golden["kernel"], golden["bias"]])
    with tf.GradientTape() as tape:
        tape.watch(sequence)
        outputs = chain()
        loss = tf.reduce_sum(outputs[2] ** 2)
    gradients = tape.gradient(loss, [sequence, position.raw_gamma])
    names = "encoded", "mixed", "compressed", "compressed_mask", "sequence_gradient", "raw_gamma_gradient"
    for key, actual in zip(names, [*outputs, *gradients], strict=True):
        np.testing.assert_allclose(actual, golden[key], atol=1e-4, rtol=1e-4, err_msg=key)


@pytest.mark.parametrize("count", [1, 3, 20], ids=["one query", "few queries", "many queries"])
class TestForAnyNumberOfCandidates:
    def test_attention(self, count):
        x, layer = inputs(count), Attention(heads=2)
        actual = run(layer, x["candidates"], x["sequence"], x["mask"])
        assert_rows(actual, lambda row, n: reference.attention(layer, x["candidates"][row], x["sequence"][row, :n]))

    @pytest.mark.parametrize("blocks", [1, 3])
    def test_encoder_with_each_candidate_as_one_more_token(self, count, blocks):
        x, layer = inputs(count), Encoder(heads=2, blocks=blocks)
        actual = run(layer, x["sequence"], x["mask"], x["candidates"])
        assert_rows(
            actual,
            lambda row, n: [
                reference.encoder(layer, np.vstack([candidate, x["sequence"][row, :n]]))[0]
                for candidate in x["candidates"][row]
            ],
        )

    @pytest.mark.parametrize("blocks", [1, 3])
    def test_hstu(self, count, blocks):
        x, layer = inputs(count), HstuEncoder(length=6, heads=2, blocks=blocks)
        actual = run(layer, x["candidates"], x["sequence"], x["timestamps"], x["mask"])
        assert_rows(
            actual,
            lambda row, n: [
                reference.hstu(layer, q, x["sequence"][row, :n], x["timestamps"][row, :n]) for q in x["candidates"][row]
            ],
        )

    @pytest.mark.parametrize(("activation", "softmax"), [("relu", True), ("dice", False)])
    def test_din_attention(self, count, activation, softmax):
        x, layer = inputs(count), DinAttention((6, 5), activation, softmax)
        actual = run(layer, x["candidates"], x["sequence"], x["mask"])
        assert_rows(
            actual,
            lambda row, n: [reference.din_attention(layer, q, x["sequence"][row, :n]) for q in x["candidates"][row]],
        )


def test_hstu_on_a_history_long_enough_to_be_cut_into_bands():
    rng, lengths, layer = np.random.default_rng(0), [203, 70], HstuEncoder(length=150, heads=2, blocks=3)
    candidates, sequence = (rng.normal(size=(2, size, WIDTH)).astype(np.float32) for size in (1, 203))
    ages = np.cumsum(rng.integers(3, size=(2, 203)), axis=1)
    actual = run(layer, candidates, sequence, ages, np.arange(203) < np.c_[lengths])
    for row, n in enumerate(lengths):
        expected = reference.hstu(layer, candidates[row, 0], sequence[row, :n], ages[row, :n])
        np.testing.assert_allclose(actual[row, 0], expected, atol=1e-4)


@pytest.mark.parametrize("count", [1, 1001])
def test_din_attention_takes_any_number_of_candidates_in_turns(count):
    rng, layer = np.random.default_rng(0), DinAttention((6, 5), "dice")
    candidates, sequence = (rng.normal(size=(2, size, WIDTH)).astype(np.float32) for size in (count, 200))
    arrays = candidates, sequence, np.arange(200) < np.c_[[200, 9]]
    expected = run(layer, *arrays)
    signature = [tf.TensorSpec((None, None, *each.shape[2:]), each.dtype) for each in arrays]
    np.testing.assert_allclose(tf.function(layer, input_signature=signature)(*arrays), expected, atol=1e-5)


def test_a_sequence_that_was_zeroed_by_one_mask_is_zeroed_by_another():
    x = inputs()
    sequence = zero_padding(tf.constant(x["sequence"]), tf.constant(x["mask"]))
    shorter = x["mask"] & (np.arange(LENGTHS.max()) < 2)
    expected = np.where(shorter[..., None], x["sequence"], 0)
    np.testing.assert_array_equal(zero_padding(sequence, tf.constant(shorter)), expected)


def test_encoder():
    x, layer = inputs(), Encoder(heads=3, blocks=2)
    assert_rows(run(layer, x["sequence"], x["mask"]), lambda row, n: reference.encoder(layer, x["sequence"][row, :n]))


@pytest.mark.parametrize("group_size", [1, 4, 16])
def test_local_time_position(group_size):
    x, layer = inputs(), LocalTimePosition(group_size, beta=0.7)
    actual = run(layer, x["sequence"], x["timestamps"], x["mask"])
    assert_rows(
        actual, lambda row, n: reference.local_time_position(layer, x["sequence"][row, :n], x["timestamps"][row])
    )


def test_local_time_position_resolves_seconds_in_unix_times():
    x, layer = inputs(), LocalTimePosition(4)
    expected = run(layer, x["sequence"], x["timestamps"], x["mask"])
    unix = x["timestamps"].astype(np.int64) + 1_700_000_000
    np.testing.assert_allclose(layer(x["sequence"], unix, x["mask"]), expected, atol=1e-6)


@pytest.mark.parametrize(("group_size", "channel_width"), [(4, 3), (1, 12), (16, 1)])
def test_subspace_mixing(group_size, channel_width):
    x, layer = inputs(), SubspaceMixing(group_size, channel_width)
    actual = run(layer, x["sequence"], x["mask"])
    assert_rows(actual, lambda row, n: reference.subspace_mixing(layer, x["sequence"][row, :n]))


@pytest.mark.parametrize(("kernel_size", "strides"), [(3, 2), (5, 2), (3, 1), (1, 3), (3, 4)])
def test_masked_conv1d(kernel_size, strides):
    x, layer = inputs(), MaskedConv1D(kernel_size, strides)
    actual, mask = run(layer, x["sequence"], x["mask"])
    window_starts = np.arange(0, LENGTHS.max(), strides) - kernel_size // 2
    np.testing.assert_array_equal(mask, np.maximum(window_starts, 0) < LENGTHS[:, None])
    assert not actual[~mask].any()
    assert_rows(actual, lambda row, n: reference.conv1d(layer, x["sequence"][row, :n]), tokens=0)


def test_dice_leaves_padding_out_of_its_statistics():
    x, layer = inputs(padding=100), Dice(momentum=0)
    layer(x["sequence"], x["mask"], training=True)
    real = x["sequence"][x["mask"]]
    np.testing.assert_allclose(layer.standardize.moving_mean, real.mean(axis=0), atol=1e-5)
    np.testing.assert_allclose(layer.standardize.moving_variance, real.var(axis=0), atol=1e-5)


CASES = {
    "Encoder": (partial(Encoder, heads=3, blocks=2, expansion=1, dropout=0.1), ["sequence", "mask"]),
    "Encoder with candidates": (partial(Encoder, heads=2), ["sequence", "mask", "candidates"]),
    "DinAttention": (partial(DinAttention, (5, 3), "dice", softmax=False), ["candidates", "sequence", "mask"]),
    "HstuEncoder": (partial(HstuEncoder, 5, heads=2, dropout=0.1), ["candidates", "sequence", "timestamps", "mask"]),
    "LocalTimePosition": (partial(LocalTimePosition, 3, beta=0.5), ["sequence", "timestamps", "mask"]),
    "SubspaceMixing": (partial(SubspaceMixing, 3, channel_width=2, expansion=3), ["sequence", "mask"]),
    "MaskedConv1D": (partial(MaskedConv1D, 5, strides=3), ["sequence", "mask"]),
}


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("dtype", ["float32", "mixed_bfloat16"])
@pytest.mark.parametrize("case", CASES)
def test_trains_and_reloads_in_anyones_model(case, dtype, tmp_path):
    make, names = CASES[case]
    arrays = [inputs(padding=0)[name] for name in names]
    symbols = [keras.Input((None, *array.shape[2:]), dtype=array.dtype.name) for array in arrays]
    layer = make(dtype=dtype)
    tokens = keras.tree.flatten(layer(*symbols))[0]
    model = keras.Model(symbols, keras.layers.Dense(1)(keras.ops.mean(tokens, axis=1)))
    model.compile(keras.optimizers.SGD(0.1), "mse", jit_compile=dtype == "float32")

    before = layer.get_weights()
    model.train_on_batch(arrays, np.ones(len(LENGTHS)))
    assert all(np.isfinite(weight).all() for weight in layer.get_weights())  # despite an empty history and zero gaps
    assert any((old != new).any() for old, new in zip(before, layer.get_weights(), strict=True))
    assert keras.tree.flatten(layer(*arrays))[0].dtype == layer.compute_dtype

    model.save(tmp_path / "own.keras")
    np.testing.assert_array_equal(keras.models.load_model(tmp_path / "own.keras")(arrays), model(arrays))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Encoder(blocks=0), "blocks=0"),
        (lambda: Encoder(dropout=1), "dropout=1"),
        (lambda: Encoder(heads=5).build((None, 3, 12)), "12. Received: heads=5"),
        (lambda: DinAttention(hidden=()), "hidden=()"),
        (lambda: LocalTimePosition(beta=1.5), "beta=1.5"),
        (lambda: SubspaceMixing(channel_width=5).build((None, 3, 12)), "channel_width=5"),
        (lambda: MaskedConv1D(kernel_size=2), "kernel_size=2"),
    ],
)
def test_errors_name_the_argument_and_its_value(make, message):
    with pytest.raises(ValueError, match=message):
        make()
