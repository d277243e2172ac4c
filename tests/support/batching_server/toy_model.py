"""A toy language model. Its logits depend on the text so far, and on the batch only through small noise."""

import hashlib
import re
import zlib

ENGLISH = """
the of and to in that it was for on are as with they at be this from have or by one had not but what all
were when we there can an your which their said if do will each about how up out them then she many some so
these would other into has more her two like him see time could no make than first been its who now people
my made over did down only way find use may water long little very after words called just where most know
get through back much before go good new write our used me man too any day same right look think also around
another came come work three word must because does part even place well such here take why things help put
years different away again off went old number great tell men say small every found still between name
should home big give air line set own under read last never us left end along while might next sound below
saw something thought both few those always looked show large often together asked house world going want
school important until form food keep children feet land side without boy once animals life enough took
sometimes four head above kind began almost live page got earth need far hand high year mother light parts
country father let night following picture being study second eyes soon times story boys since white days
ever paper hard near sentence better best across during today others however sure means knew try told young
miles sun ways thing whole hear example heard several change answer room sea against top turned learn point
city play toward five using usually
"""
FOREIGN = "мир вода город книга 世界 時間 学校 天气 こんにちは 사람 νερό ήλιος سلام שלום 🙂 🌍"
WORD = re.compile(rb"[a-z0-9\x80-\xff]+")
CANDIDATES = 22
RECENT_BYTES = 96
LONGEST_MATCH = 128
NOISE = 0.02


def digest(data):
    return hashlib.blake2b(data).digest()


def longest_repeat(text):
    """Find the longest ending of the text that came before. Return its length, and where it last ended."""
    length = end = 0
    ceiling = min(LONGEST_MATCH, len(text) - 1)
    while length < ceiling:
        tried = (length + ceiling + 1) // 2
        start = text.rfind(text[-tried:], 0, len(text) - 1)
        if start < 0:
            ceiling = tried - 1
        else:
            length = tried
            end = start + tried
    return length, end


class ToyModel:
    def __init__(self, vocabulary):
        self.vocabulary = vocabulary
        self.common = set(ENGLISH.encode().split())
        self.words = [vocabulary.encode(" " + word)[0] for word in ENGLISH.split()]
        self.full_stop = vocabulary.tokens[b"."]
        # Foreign words take several tokens, which split characters, so the model has to know their spelling.
        self.foreign = []
        self.spelling = {}
        for word in FOREIGN.split():
            tokens = vocabulary.encode(" " + word)
            if vocabulary.pieces[tokens[0]] != b" ":
                self.foreign.append(tokens[0])
            for place in range(1, len(tokens)):
                self.spelling.setdefault(vocabulary.join(tokens[:place]), []).append(tokens[place])

    def logits(self, text, batch, allowed=()):
        """Map likely tokens, and those `allowed` by a grammar, to their logits."""
        text = bytes(text)
        recent = digest(text[-RECENT_BYTES:])
        whole = b"%d" % zlib.crc32(text)
        tilt = digest(whole)
        noise = digest(whole + b" %d" % batch)
        logits = {}
        level = 0.0
        for rank, token in enumerate(self.candidates(text, recent)):
            # As in a real model, far-off text has a say too, though a smaller one.
            logits.setdefault(token, level + tilt[rank] / 255 + NOISE * noise[rank] / 255)
            level -= recent[40 + rank] / 128
        for token in allowed:
            logits.setdefault(token, -zlib.crc32(b"%d" % token + recent) / 2**30)
        expected = self.copied(text)
        if expected is None:
            expected = self.spelled(text, recent)
        if expected is not None:
            logits[expected] = 7 + tilt[-1] / 255 + NOISE * noise[-1] / 255
        return logits

    def candidates(self, text, recent):
        start = int.from_bytes(recent[:4])
        stride = 1 + recent[4] % 13
        tokens = [self.words[(start + rank * stride) % len(self.words)] for rank in range(CANDIDATES)]
        if text.endswith(b"."):
            tokens.insert(0 if recent[5] < 40 else 6, self.vocabulary.eos)
        elif recent[5] < 20:
            tokens.insert(0, self.full_stop)
        elif recent[5] < 100 and not text[-RECENT_BYTES:].isascii():
            tokens.insert(0, self.foreign[recent[6] % len(self.foreign)])
        return tokens

    def copied(self, text):
        """The token that followed the last words earlier, if there are two of them or a rare one."""
        lower = text.lower()
        length, end = longest_repeat(lower)
        if length < 3:
            return None
        words = WORD.findall(lower[-length:])
        if WORD.fullmatch(lower[-length - 1 : -length + 1]) and end > length:
            words = words[1:]  # The match begins inside this word.
        rare = any(word not in self.common for word in words)
        if length >= 16 or len(words) >= 2 or rare:
            return self.vocabulary.first_token(text[end : end + 32])
        return None

    def spelled(self, text, recent):
        tokens = self.spelling.get(text[text.rfind(b" ") :])
        return tokens[recent[7] % len(tokens)] if tokens else None
