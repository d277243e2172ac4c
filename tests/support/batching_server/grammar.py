"""Decoding under a JSON schema. Each rule is a generator: it yields the allowed tokens and is sent one."""

import json

DEEPEST = 6
FILLER = " the of and to in that it was for on with they this from have"


class Grammar:
    def __init__(self, schema, vocabulary):
        self.root = schema
        self.vocabulary = vocabulary
        self.filler = vocabulary.encode(FILLER)
        self.rules = self.document()
        self.allowed = next(self.rules)

    def advance(self, token):
        self.allowed = self.rules.send(token)

    def document(self):
        yield from self.value(self.root, 0)
        while True:
            yield [self.vocabulary.eos]

    def one_of(self, *texts):
        """Write one of the texts, and return it. Of two that begin alike, the shorter wins once complete."""
        left = {text: self.vocabulary.encode(text) for text in texts}
        while all(left.values()):
            token = yield [tokens[0] for tokens in left.values()]
            left = {text: tokens[1:] for text, tokens in left.items() if tokens[0] == token}
        return next(text for text, tokens in left.items() if not tokens)

    def value(self, schema, depth):
        if not isinstance(schema, dict):
            schema = {}
        kind = schema.get("type", "object" if "properties" in schema else "string")
        if isinstance(kind, list):
            kind = kind[0]
        branches = schema.get("anyOf") or schema.get("oneOf")
        if "$ref" in schema:
            yield from self.value(self.resolve(schema["$ref"]), depth + 1)
        elif branches:
            yield from self.value(branches[0 if depth < DEEPEST else -1], depth + 1)
        elif "const" in schema or "enum" in schema:
            values = schema.get("enum") or [schema["const"]]
            yield from self.one_of(*(json.dumps(value, ensure_ascii=False) for value in values))
        elif kind == "object":
            yield from self.object(schema, depth)
        elif kind == "array":
            yield from self.array(schema, depth)
        elif kind == "string":
            yield from self.string(schema)
        elif kind in ("integer", "number"):
            yield from self.integer(schema)
        elif kind == "boolean":
            yield from self.one_of("true", "false")
        elif kind == "null":
            yield from self.one_of("null")
        else:
            raise ValueError(f"Unknown type in the schema: {kind}")

    def resolve(self, reference):
        schema = self.root
        for key in reference.split("/")[1:]:
            schema = schema[key]
        return schema

    def object(self, schema, depth):
        yield from self.one_of("{")
        separator = ""
        for name, inner in schema.get("properties", {}).items():
            if depth < DEEPEST or name in schema.get("required", ()):
                yield from self.one_of(separator + json.dumps(name, ensure_ascii=False) + ": ")
                yield from self.value(inner, depth + 1)
                separator = ", "
        yield from self.one_of("}")

    def array(self, schema, depth):
        fewest = schema.get("minItems", 0)
        most = schema.get("maxItems", fewest + 4) if depth < DEEPEST else fewest
        yield from self.one_of("[")
        for count in range(most):
            if count:
                marks = [", "] if count < fewest else [", ", "]"]
                if (yield from self.one_of(*marks)) == "]":
                    return
            yield from self.value(schema.get("items", {}), depth + 1)
        yield from self.one_of("]")

    def string(self, schema):
        fewest = schema.get("minLength", 0)
        most = schema.get("maxLength", fewest + 48)
        quote = self.vocabulary.tokens[b'"']
        letter = self.vocabulary.tokens[b"a"]
        yield [quote]
        length = 0
        while True:
            allowed = [token for token in self.filler if length + len(self.vocabulary.pieces[token]) <= most]
            if length >= fewest:
                allowed.append(quote)
            token = yield allowed or [letter]
            if token == quote:
                return
            length += len(self.vocabulary.pieces[token])

    def integer(self, schema):
        highest = schema.get("maximum", schema.get("exclusiveMaximum", 1e9) - 1)
        lowest = schema.get("minimum", schema.get("exclusiveMinimum", min(0, highest) - 1) + 1)
        first = -int(-lowest // 1)
        last = int(min(highest, first + 20) // 1)
        numbers = range(first, last + 1) or [(lowest + highest) / 2]
        yield from self.one_of(*map(str, numbers))
