"""A byte-level tokenizer, and the bytes of each of its tokens."""

from tokenizers import Tokenizer

LONGEST_TOKEN = 24


def byte_alphabet():
    """Map the printable characters in which a byte-level vocabulary is written to their bytes."""
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = [byte for byte in range(256) if byte not in printable]
    alphabet = {byte: byte for byte in printable}
    alphabet.update({256 + place: byte for place, byte in enumerate(others)})
    return alphabet


class Vocabulary:
    def __init__(self, path):
        self.tokenizer = Tokenizer.from_file(path)
        alphabet = byte_alphabet()
        self.pieces = {}
        for name, token in self.tokenizer.get_vocab().items():
            self.pieces[token] = name.translate(alphabet).encode("latin-1", "replace")
        self.tokens = {piece: token for token, piece in self.pieces.items()}
        self.special = set(self.tokenizer.get_added_tokens_decoder())
        self.eos = self.tokens.get(b"<|im_end|>", 0)

    def encode(self, text):
        return self.tokenizer.encode(text, add_special_tokens=False).ids

    def join(self, tokens):
        return b"".join(self.pieces[token] for token in tokens)

    def first_token(self, data):
        """The longest token with which these bytes begin, or None."""
        for length in range(min(len(data), LONGEST_TOKEN), 0, -1):
            token = self.tokens.get(data[:length])
            if token is not None:
                return token
        return None
