"""From logits to a token."""

import math


def log_softmax(logits):
    total = math.log(sum(math.exp(logit) for logit in logits.values()))
    return {token: logit - total for token, logit in logits.items()}


def penalise(logits, sequence):
    request = sequence.request
    penalised = {}
    for token, logit in logits.items():
        count = sequence.counts[token]
        if count or token in sequence.prompt_set:
            factor = request.repetition_penalty
            logit = logit / factor if logit > 0 else logit * factor
        if count:
            logit -= request.presence_penalty + count * request.frequency_penalty
        penalised[token] = logit
    return penalised


def sample(logits, sequence):
    request = sequence.request
    if request.penalised:
        logits = penalise(logits, sequence)
    if request.greedy:
        return max(logits, key=logits.get)
    tokens = sorted(logits, key=logits.get, reverse=True)
    if request.top_k > 0:
        tokens = tokens[: request.top_k]
    best = logits[tokens[0]]
    weights = [math.exp((logits[token] - best) / request.temperature) for token in tokens]
    wanted = request.top_p * sum(weights)
    kept = 0
    mass = 0.0
    while kept < len(tokens) and mass < wanted and weights[kept] >= request.min_p:
        mass += weights[kept]
        kept += 1
    return sequence.random.choices(tokens[:kept], weights[:kept])[0]
