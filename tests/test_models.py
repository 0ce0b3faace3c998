"""Whole models against the plain formulas, one unpadded candidate at a time."""

import keras
import numpy as np
import pytest
import reference as ref
from helpers import RANDOM_SPLIT, RICH_SCHEMA, SCHEMA, examples, plain_log, random_log, randomise, small
from reference import array

import zoo

MINUTE, HOUR = 60_000, 3_600_000


def bst(model, profile, histories, candidate):
    pairs = zip(model.encoders, histories, strict=True)
    return [ref.encoder(encoder, np.vstack([candidate, tokens]))[0] for encoder, (tokens, _) in pairs], []


def din(model, profile, histories, candidate):
    pairs = zip(model.pools, histories, strict=True)
    return [ref.din_attention(pool, candidate, tokens) for pool, (tokens, _) in pairs], []


def bstdin(model, profile, histories, candidate):
    pairs = zip(model.encoders, histories, strict=True)
    return din(model, profile, [(ref.encoder(encoder, tokens), age) for encoder, (tokens, age) in pairs], candidate)


def gru(model, profile, histories, candidate):
    pairs = zip(model.encoders, histories, strict=True)
    return din(
        model, profile, [(ref.gru(encoder, tokens[::-1])[::-1], age) for encoder, (tokens, age) in pairs], candidate
    )


def hstu(model, profile, histories, candidate):
    pairs = zip(model.encoders, histories, strict=True)
    return [ref.hstu(encoder, candidate, tokens, age // 1000) for encoder, (tokens, age) in pairs], []


def pooling(model, profile, histories, candidate):
    return [], [tokens.sum(axis=0) / max(len(tokens), 1) for tokens, _ in histories]


def history_path(path, tokens, normal, age):
    change = ref.local_time_position(path.time_position, normal, age / HOUR) if path.time_position else normal
    if isinstance(mixing := path.mixing, zoo.layers.SubspaceMixing):
        change = ref.subspace_mixing(mixing, change)
    elif mixing:
        change = ref.dense(mixing.merge, ref.attention(mixing.attention, ref.dense(mixing.query, change), change))
    tokens = tokens if change is normal else tokens + change
    return (ref.conv1d(path.compression, tokens), age[::2]) if path.compression else (tokens, age)


def ccformer(model, profile, histories, candidate):
    user = ref.rms_norm(model.user_norm, ref.dense(model.to_user_tokens, profile.ravel()).reshape(-1, model.dim))
    target = ref.rms_norm(model.candidate_norm, candidate[None])
    for block in model.blocks:
        user_input = ref.rms_norm(block.user_input_norm, ref.swiglu(block.user_feed_forward, user))
        queries = ref.dense(block.candidate_queries, ref.swiglu(block.candidate_feed_forward, target))
        to_history, to_user = np.hsplit(queries, 2)
        user_reads, target_reads, shorter = [], [], []
        layers = zip(block.history_norms, block.history_attentions, block.paths, strict=True)
        for (tokens, age), (norm, attention, path) in zip(histories, layers, strict=True):
            normal = ref.rms_norm(norm, tokens)
            user_reads.append(ref.attention(attention, ref.dense(block.user_query, user_input), normal))
            target_reads.append(ref.attention(attention, to_history, normal))
            shorter.append(history_path(path, tokens, normal, age))
        target_reads.append(ref.attention(block.user_attention, to_user, user_input))
        user = ref.rms_norm(block.user_norm, user + ref.dense(block.user_merge, np.hstack(user_reads)))
        target = ref.rms_norm(block.candidate_norm, target + ref.dense(block.candidate_merge, np.hstack(target_reads)))
        histories = shorter
    return [target[0]], [user.mean(axis=0), *(tokens.sum(axis=0) / max(len(tokens), 1) for tokens, _ in histories)]


def counts(feedback, weights, rates):
    events, positives, prior = weights.sum(), weights @ feedback, 2 * np.array(rates)
    odds = np.log((positives + prior) / (events - positives + 2 - prior)) - np.log(prior / (2 - prior))
    return np.r_[np.log1p(events), np.log1p(positives), odds] / 2


def event_tokens(layer, items, feedback, age):
    rank, width = np.arange(len(age))[:, None], items.shape[1]
    code, place = 4 * feedback, 0
    if layer.position == "age":
        code = np.hstack([code, age[:, None] >= np.r_[1, 1000 * 2 ** np.arange(1, 27)]])
        place = (rank < 2 ** np.arange(8)) @ array(layer.rank)
    if layer.position == "sines":
        angles = rank / 10_000 ** (np.arange(0, width, 2) / width)
        place = np.stack([np.sin(angles), np.cos(angles)], axis=-1).reshape(-1, width) / np.sqrt(width)
    return items * (1 + code @ array(layer.gate)) + code @ array(layer.shift) + place


def head(layer, inputs):
    first = inputs @ array(layer.kernel) + array(layer.bias)
    hiddens = [np.maximum(first, 0)]
    if layer.experts:
        units, gates = np.hsplit(first.reshape(layer.experts, -1), [layer.first_width])
        hiddens = [ref.softmax(gate) @ np.maximum(units, 0) for gate in gates.T]
    outputs = []
    for tower, hidden in zip(layer.towers, hiddens, strict=True):
        for dense in tower.hidden_layers:
            hidden = np.maximum(ref.dense(dense, hidden), 0)
        outputs.append(ref.dense(tower.logits, hidden))
    return np.hstack(outputs)


def score(model, interest, example):
    tables = dict(zip(["user", "tab", "item", "brand"], map(array, model.tables.embeddings), strict=True))
    rates = np.array([target.mean for target in model.spec.targets.values()])
    profile = np.array([tables[name][row] for name, row in example["profile"].items()])
    candidate = sum(tables[name][row] for name, row in example["candidate"].items())

    histories, sums, leanings, overall, matched = [], [], [], [], []
    for layer, events in zip(model.event_tokens, example["histories"].values(), strict=True):
        events = np.array(events, np.int64).reshape(-1, 5)
        age, ids, feedback, rank = events[:, 0], events[:, 1:3], events[:, 3:], np.arange(len(events))
        items = tables["item"][ids[:, 0]] + tables["brand"][ids[:, 1]]
        tokens = event_tokens(layer, items, feedback, age)
        histories.append((tokens, age))
        sums += [w @ tokens / np.sqrt(w @ w + 1e-3) for w in (rank * 0.0 + 1, 1 / (1 + age / MINUTE), 0.7**rank)]

        scopes = [age > 0, age < HOUR, rank < 1, rank < 3, rank < 10, age < MINUTE, age < 10 * MINUTE, age < 24 * HOUR]
        scopes += [
            *(each**rank for each in (0.8, 0.93, 0.98)),
            *(1 / (1 + age / each) for each in (1e4, 3e5, 6e6, 2e8)),
        ]
        overall += [counts(feedback, scope, rates) for scope in scopes]
        overall.append(np.clip(np.log1p(age[:1].sum() / 1000) - np.arange(16), 0, 1))
        for past, own in zip(ids.T, example["candidate"].values(), strict=True):
            matched += [counts(feedback, scope & (past == own) & (own > 1), rates) for scope in scopes[:3]]

        surprises = feedback - (feedback.sum(axis=0) + 2 * rates) / (len(events) + 2)
        leanings += [2 * w @ items / np.sqrt(w @ w + 1) for w in surprises.T]
        cosine = items @ candidate / np.sqrt(((items**2).sum(axis=1) + 1e-4) * (candidate @ candidate + 1e-4))
        likeness = (1 + cosine) / 2 * ((ids[:, 0] > 1) | (example["candidate"]["item"] > 1))
        for factor, power in ((2, 4), (5, 8), (15, 16)):
            matched += [counts(feedback, factor * likeness**power * fading**rank, rates) for fading in (1.0, 0.9)]

    sums += leanings
    if not model.summaries:
        sums, overall, matched = [], [], []
    own, shared = interest(model, profile, histories, candidate)
    products = [candidate * part for part in (*own, *shared, *sums, profile[0])]
    inputs = [*shared, *sums, *profile, *overall, candidate, *own, *matched, *products, *map(np.sum, products)]
    return ref.sigmoid(head(model.head, np.hstack(inputs)) + np.log(rates / (1 - rates)))


@pytest.mark.parametrize(
    ("name", "arguments", "interest"),
    [
        ("BST", {"heads": 2}, bst),
        ("BST", {"heads": 2, "blocks": 2}, bst),
        ("DIN", {}, din),
        ("BSTDIN", {"heads": 2, "blocks": 2}, bstdin),
        ("CCFormer", {"heads": 2, "blocks": 3, "group_size": 4, "channel_width": 2}, ccformer),
        ("CCFormer", {"heads": 2, "mixing": "attention", "compression": False}, ccformer),
        ("CCFormer", {"heads": 2, "mixing": "none"}, ccformer),
        ("CCFormer", {"heads": 2, "mixing": "none", "time_position": False}, ccformer),
        ("HSTU", {"heads": 2, "blocks": 3}, hstu),
        ("GRU", {}, gru),
        ("Pooling", {"position": "sines", "experts": 3}, pooling),
        ("Pooling", {"position": "none", "summaries": False}, pooling),
    ],
)
def test_a_model_matches_its_plain_formula(name, arguments, interest):
    histories = {"all": 13, "clicks": zoo.History(3, where="click")}
    data = zoo.prepare(random_log(0), RICH_SCHEMA, history=histories, split=RANDOM_SPLIT)
    model = randomise(small(getattr(zoo.models, name), data.spec, hidden=(16, 8), **arguments))
    randomise(model.head, scale=0.15)  # so that the scores do not saturate
    found = examples(data)
    for period in (data.train, data.test):
        expected = [score(model, interest, found[row]) for row in period.rows]
        assert np.std(expected, axis=0).min() > 1e-3
        np.testing.assert_allclose(zoo.predict(model, period), expected, atol=1e-5)


@pytest.mark.parametrize("name", ["BST", "CCFormer", "WideDeep"])
def test_a_model_needs_neither_features_nor_summaries(name):
    data = zoo.prepare(plain_log(), SCHEMA, history=2)
    scores = zoo.predict(small(getattr(zoo.models, name), data.spec, summaries=False), data.test)["click"]
    assert scores.between(0, 1).all()
    assert scores.nunique() > 1


def test_the_wide_part_remembers_a_cross_that_embeddings_are_kept_from():
    rng = np.random.default_rng(0)
    log = random_log(0, rows=3000).assign(tab=rng.integers(9, size=3000), brand=rng.integers(9, size=3000))
    log["click"] = rng.integers(2, size=(9, 9))[log["tab"], log["brand"]]
    data = zoo.prepare(log, RICH_SCHEMA, history=2, split=RANDOM_SPLIT)
    aucs = {}
    for model_class in (zoo.models.WideDeep, zoo.models.Pooling):
        model = small(model_class, data.spec)
        model.head.set_weights([0 * each for each in model.head.get_weights()])
        model.compile(keras.optimizers.SGD(0.0))
        model.fit(data.train, epochs=3, verbose=0)
        aucs[model_class] = model.evaluate(data.test, verbose=0, return_dict=True)["click_auc"]
    assert aucs[zoo.models.WideDeep] > 0.95
    assert aucs[zoo.models.Pooling] == 0.5


@pytest.mark.parametrize(
    "arguments", [{"position": "rotary"}, {"mixing": None}, {"experts": 0}, {"next_item_weight": -1}]
)
def test_errors_name_the_argument_and_its_value(data, arguments):
    ((name, value),) = arguments.items()
    with pytest.raises(ValueError, match=f"{name}={value!r}"):
        zoo.models.CCFormer(data.spec, **arguments)
