"""Whole models against the plain formulas, one unpadded candidate at a time."""

import numpy as np
import pytest
import reference as ref
from helpers import RANDOM_SPLIT, RICH_SCHEMA, examples, random_log, randomise, small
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
            mixed = ref.subspace_mixing(path.mixing, ref.local_time_position(path.time_position, normal, age / HOUR))
            shorter.append((ref.conv1d(path.compression, tokens + mixed), age[::2]))
        target_reads.append(ref.attention(block.user_attention, to_user, user_input))
        user = ref.rms_norm(block.user_norm, user + ref.dense(block.user_merge, np.hstack(user_reads)))
        target = ref.rms_norm(block.candidate_norm, target + ref.dense(block.candidate_merge, np.hstack(target_reads)))
        histories = shorter
    return [target[0]], [user.mean(axis=0), *(tokens.sum(axis=0) / max(len(tokens), 1) for tokens, _ in histories)]


def counts(feedback, rates):
    positives, prior = feedback.sum(axis=0), 2 * np.array(rates)
    odds = np.log((positives + prior) / (len(feedback) - positives + 2 - prior)) - np.log(prior / (2 - prior))
    return np.r_[np.log1p(len(feedback)), np.log1p(positives), odds] / 2


def score(model, interest, example):
    tables = dict(zip(["user", "tab", "item", "brand"], map(array, model.tables.embeddings), strict=True))
    rates = np.array([target.mean for target in model.spec.targets.values()])
    profile = np.array([tables[name][row] for name, row in example["profile"].items()])
    candidate = sum(tables[name][row] for name, row in example["candidate"].items())

    histories, sums, overall, matched = [], [], [], []
    for layer, events in zip(model.event_tokens, example["histories"].values(), strict=True):
        events = np.array(events, np.int64).reshape(-1, 5)
        age, ids, feedback, rank = events[:, 0], events[:, 1:3], events[:, 3:], np.arange(len(events))
        code = np.hstack([4 * feedback, age[:, None] >= np.r_[1, 1000 * 2 ** np.arange(1, 27)]])
        tokens = (tables["item"][ids[:, 0]] + tables["brand"][ids[:, 1]]) * (1 + code @ array(layer.gate))
        tokens += code @ array(layer.shift) + (rank[:, None] < 2 ** np.arange(8)) @ array(layer.rank)
        histories.append((tokens, age))
        sums += [w @ tokens / np.sqrt(w @ w + 1e-3) for w in (rank * 0.0 + 1, 1 / (1 + age / MINUTE), 0.7**rank)]

        scopes = [age > 0, age < HOUR, rank < 1, rank < 3, rank < 10, age < MINUTE, age < 10 * MINUTE, age < 24 * HOUR]
        overall += [counts(feedback[scope], rates) for scope in scopes]
        overall.append(np.log1p(age[:1].sum() / 1000) / 8)
        for past, own in zip(ids.T, example["candidate"].values(), strict=True):
            matched += [counts(feedback[scope & (past == own) & (own > 1)], rates) for scope in scopes[:3]]

    own, shared = interest(model, profile, histories, candidate)
    products = [candidate * part for part in (*own, *shared, *sums, profile[0])]
    inputs = [*shared, *sums, *profile, *overall, candidate, *own, *matched, *products, *map(np.sum, products)]
    hidden = np.maximum(np.hstack(inputs) @ array(model.head.kernel) + array(model.head.bias), 0)
    for layer in model.head.hidden_layers:
        hidden = np.maximum(ref.dense(layer, hidden), 0)
    return ref.sigmoid(ref.dense(model.head.logits, hidden) + np.log(rates / (1 - rates)))


@pytest.mark.parametrize(
    ("name", "arguments", "interest"),
    [
        ("BST", {"heads": 2}, bst),
        ("BST", {"heads": 2, "blocks": 2}, bst),
        ("DIN", {}, din),
        ("BSTDIN", {"heads": 2, "blocks": 2}, bstdin),
        ("CCFormer", {"heads": 2, "blocks": 3, "group_size": 4, "channel_width": 2}, ccformer),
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
