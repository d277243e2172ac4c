"""The questions. A baseline knows each by its prompt, so a reworded one is simply not compared."""

from collections.abc import Callable, Sequence
from random import Random
from typing import NamedTuple

from tokenizers import Tokenizer

from tokendyno.data.answers import COLOURS, SHAPES
from tokendyno.measure.traffic.images import shape_image
from tokendyno.measure.traffic.words import WORDS, Writer

# Openings that any model trained on English goes on with, some in only one way and some in many.
PROMPTS = (
    "My grandmother always said that the best way to",
    "The main difference between a river and a canal is",
    "When the train finally stopped, the passengers",
    "To make bread at home, you will need",
    "Monday, Tuesday, Wednesday, Thursday,",
    "def mean(numbers):\n    total = 0\n    for",
    "The capital of France is Paris. The capital of Italy is",
    "Water boils at a lower temperature on a mountain because",
    "Dear Sir or Madam, I am writing to",
    "In 1969, two astronauts became the first people to",
    "Plants use sunlight, water and carbon dioxide to",
    "Anna gave the book to Tom, and then Tom",
    "The three largest planets of the solar system are",
    "SELECT name, price FROM products WHERE",
    "If a triangle has three equal sides, then",
    "After a long winter, the farmers of the valley",
)
ANSWER_TOKENS = 4  # most of what the check costs; longer answers showed no more
EXTENDED_TOKENS = 32  # enough to get past an opening that every answer has, as in reasoning models
_WHICH_COLOUR = "What color is the shape in the picture? Answer with one word."
_WHICH_SHAPE = "What shape is in the picture? Answer with one word."
_PICTURE_TOKENS, THINKING_TOKENS = 16, 512  # the second is for a model that reasons before it answers
_SMALLEST_SIDE = 224
_LISTS, _LIST_WORDS, _WORDS_GIVEN, _WORDS_WANTED = 4, 6, 2, 3


class Question(NamedTuple):
    name: str
    prompt: str
    output_tokens: int = ANSWER_TOKENS
    expected: str = ""
    image: str = ""  # a data URL


def fixed_questions(own_prompts: tuple[str, ...]) -> list[Question]:
    return [Question(prompt, prompt) for prompt in dict.fromkeys((*PROMPTS, *own_prompts))]


def picture_questions(size: tuple[int, int], mark: bytes = b"") -> list[Question]:
    """Two about each picture. Their words are the same for all, so only the picture can tell the answer."""
    size = max(size[0], _SMALLEST_SIDE), max(size[1], _SMALLEST_SIDE)
    questions = []
    for colour, shape in zip(COLOURS, SHAPES, strict=True):
        image, shown = shape_image(size, shape, colour, mark), f"[a {colour} {shape}, {size[0]}x{size[1]}]"
        for prompt, expected in ((_WHICH_COLOUR, colour), (_WHICH_SHAPE, shape)):
            questions.append(Question(f"{shown} {prompt}", prompt, _PICTURE_TOKENS, expected, image))
    return questions


def list_task(words: Sequence[str], padding: str = "") -> str:
    """A list is shown twice and begun again. A trained model goes on with it, however far back it stands."""
    line = " ".join(words)
    return "\n".join(filter(None, (line, line, padding, " ".join(words[:_WORDS_GIVEN]))))


def _expected(words: Sequence[str]) -> str:
    return " " + " ".join(words[_WORDS_GIVEN : _WORDS_GIVEN + _WORDS_WANTED])


def _padding(writer: Writer, words: Sequence[str], draw: Callable[[], float], tokens: int) -> str:
    return writer.cut(" ".join(words[int(draw() * len(words))] for _ in range(tokens)), tokens)


def far_questions(tokenizer: Tokenizer, input_tokens: int) -> list[Question]:
    """They differ only in the list that they open with, so nothing nearer can tell their answers apart."""
    writer, draw = Writer(tokenizer), Random("far").random
    shuffled = sorted(WORDS, key=lambda _: draw())
    given, own = shuffled[:_WORDS_GIVEN], _LIST_WORDS - _WORDS_GIVEN
    lists = [given + shuffled[_WORDS_GIVEN + at * own :][:own] for at in range(_LISTS)]
    room = input_tokens - max(writer.count(list_task(words, "the")) for words in lists) - 2
    if room <= 0:
        return []
    padding = _padding(writer, shuffled[_WORDS_GIVEN + _LISTS * own :], draw, room)
    return [
        Question(
            list_task(words, f"[{room} tokens]"),
            list_task(words, padding),
            writer.count(_expected(words)) + 1,
            _expected(words),
        )
        for words in lists
    ]


def long_questions(output_tokens: int) -> list[Question]:
    """One has a known course, which no near tie changes. The other is free."""
    lengths = {list_task(WORDS[::100][:_LIST_WORDS]): output_tokens, PROMPTS[-1]: max(1, output_tokens // 4)}
    return [
        Question(f"[{tokens} tokens out]\n{prompt}", prompt, tokens) for prompt, tokens in lengths.items()
    ]


def copy_questions(tokenizer: Tokenizer, seed: str, input_tokens: int) -> list[tuple[Question, Question]]:
    """Each list comes behind padding up to the length, and unpadded.

    The right answer is known, so it can show a fault of long prompts without any baseline.
    """
    writer = Writer(tokenizer)
    # Only `random()` is promised to give the same series in every Python.
    draw = Random(seed).random
    pairs = []
    for _ in range(_LISTS):
        shuffled = sorted(WORDS, key=lambda _: draw())
        words, others = shuffled[:_LIST_WORDS], shuffled[_LIST_WORDS:]
        task, expected = list_task(words), _expected(words)
        bare = Question(task, task, writer.count(expected) + 1, expected)
        room = input_tokens - writer.count(f"the\n{task}") + 1 - tokenizer.num_special_tokens_to_add(False)
        if room <= 0:
            pairs.append((bare, bare))
            continue
        padding = _padding(writer, others, draw, room)
        pairs.append((bare._replace(name=f"[{room} tokens]\n{task}", prompt=f"{padding}\n{task}"), bare))
    return pairs
