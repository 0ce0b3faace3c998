"""The plain formulas, in float64 NumPy, for one unpadded sequence and one candidate at a time."""

import numpy as np


def array(variable):
    return np.asarray(variable.numpy(), np.float64)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def silu(x):
    return x * sigmoid(x)


def softmax(x):
    exponentials = np.exp(x - x.max(axis=-1, keepdims=True))
    return exponentials / exponentials.sum(axis=-1, keepdims=True)


def dense(layer, x):
    return x @ array(layer.kernel) + (array(layer.bias) if layer.use_bias else 0)


def layer_norm(layer, x):
    standard = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + layer.epsilon)
    return standard * array(layer.gamma) + array(layer.beta)


def rms_norm(layer, x):
    return x / np.sqrt((x**2).mean(-1, keepdims=True) + layer.epsilon) * array(layer.scale)


def swiglu(layer, x):
    return (silu(x @ array(layer.gate)) * (x @ array(layer.value))) @ array(layer.out)


def attention(layer, queries, sequence):
    if not len(sequence):
        return np.zeros_like(queries)
    parts = queries, sequence @ array(layer.key), sequence @ array(layer.value)
    heads = zip(*(np.split(part, layer.heads, axis=-1) for part in parts), strict=True)
    return np.hstack([softmax(q @ k.T / np.sqrt(q.shape[1])) @ v for q, k, v in heads])


def encoder(layer, sequence):
    for block in layer.blocks:
        context = dense(block.merge, attention(block.attention, dense(block.query, sequence), sequence))
        sequence = layer_norm(block.attention_norm, sequence + context)
        wide = dense(block.widen, sequence)
        sequence = layer_norm(block.output_norm, sequence + dense(block.narrow, np.where(wide > 0, wide, 0.2 * wide)))
    return sequence


def dice(layer, x):
    statistics = layer.standardize
    p = sigmoid((x - array(statistics.moving_mean)) / np.sqrt(array(statistics.moving_variance) + statistics.epsilon))
    return p * x + (1 - p) * array(layer.alpha) * x


def din_attention(layer, candidate, sequence):
    if not len(sequence):
        return np.zeros_like(candidate)
    query = np.broadcast_to(candidate, sequence.shape)
    hidden = np.hstack([query, sequence, query - sequence, query * sequence]) @ array(layer.kernel) + array(layer.bias)
    for activation, later in zip(layer.activations, layer.later_layers, strict=True):
        hidden = dense(later, dice(activation, hidden) if hasattr(activation, "alpha") else np.maximum(hidden, 0))
    return (softmax(hidden[:, 0]) if layer.softmax else hidden[:, 0]) @ sequence


def local_time_position(layer, sequence, times):
    alpha, gamma = np.log1p(np.exp([array(layer.raw_alpha), array(layer.raw_gamma)]))
    m, position, outputs = layer.group_size, array(layer.position), np.zeros_like(sequence)
    for i in range(len(sequence)):
        for j in range(i // m * m, min(i // m * m + m, len(sequence))):
            decay = layer.beta ** (abs(float(times[i] - times[j])) ** gamma)
            outputs[i] += (alpha * decay + position[i - j + m - 1]) * sequence[j]
    return outputs


def subspace_mixing(layer, sequence):
    m, n = layer.group_size, layer.channel_width
    padded = np.pad(sequence, [(0, -len(sequence) % m), (0, 0)])
    outputs = np.zeros_like(padded)
    for start in range(0, len(padded), m):
        for g, (gate, value, out) in enumerate(zip(*map(array, layer.weights), strict=True)):
            block = np.s_[start : start + m, g * n : (g + 1) * n]
            x = padded[block].ravel()
            outputs[block] = ((silu(x @ gate) * (x @ value)) @ out).reshape(m, n)
    return outputs[: len(sequence)]


def conv1d(layer, sequence):
    """The outputs whose centre is an event."""
    kernel, half = array(layer.kernel), layer.kernel_size // 2
    padded = np.pad(sequence, [(half, half), (0, 0)])
    windows = [padded[centre : centre + len(kernel)] for centre in range(0, len(sequence), layer.strides)]
    outputs = [np.einsum("kd,kde->e", window, kernel) + array(layer.bias) for window in windows]
    return np.reshape(outputs, (-1, sequence.shape[1]))


def hstu(layer, candidate, sequence, ages):
    """The candidate is the newest token of one causal sequence."""
    tokens, ages = np.vstack([candidate, sequence]), np.r_[0, ages]
    distance, gap = np.arange(len(ages)) - np.arange(len(ages))[:, None], ages - ages[:, None]
    bucket = np.minimum(np.log(np.maximum(gap, 1)) // 0.301, 128).astype(int)
    for block in layer.blocks:
        u, v, q, k = np.hsplit(silu(dense(block.widen, layer_norm(block.input_norm, tokens))), 4)
        bias = array(block.position)[distance.clip(0, layer.length)] + array(block.time)[bucket]
        heads = zip(*(np.hsplit(part, block.heads) for part in (q, k, v)), strict=True)
        context = np.hstack([(distance >= 0) * silu(q @ k.T + bias) / layer.length @ v for q, k, v in heads])
        tokens = tokens + dense(block.merge, layer_norm(block.context_norm, context) * u)
    return tokens[0]


def gru(layer, sequence):
    kernel, recurrent, bias = map(array, layer.weights)
    state, states = np.zeros(layer.units), np.zeros_like(sequence)
    for step, token in enumerate(sequence):
        new, old = np.split(token @ kernel + bias[0], 3), np.split(state @ recurrent + bias[1], 3)
        keep, reset = sigmoid(new[0] + old[0]), sigmoid(new[1] + old[1])
        states[step] = state = keep * state + (1 - keep) * np.tanh(new[2] + reset * old[2])
    return states
