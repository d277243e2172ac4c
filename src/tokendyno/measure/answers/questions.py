"""The questions. A baseline knows each by its prompt, so a reworded one is simply not compared."""

from random import Random
from typing import NamedTuple

from tokenizers import Tokenizer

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
_LISTS, _LIST_WORDS, _WORDS_GIVEN, _WORDS_WANTED = 4, 6, 2, 3


class Question(NamedTuple):
    name: str
    prompt: str
    output_tokens: int = ANSWER_TOKENS
    expected: str = ""


def fixed_questions(own_prompts: tuple[str, ...]) -> list[Question]:
    return [Question(prompt, prompt) for prompt in dict.fromkeys((*PROMPTS, *own_prompts))]


def copy_questions(tokenizer: Tokenizer, seed: str, input_tokens: int) -> list[tuple[Question, Question]]:
    """A word list is shown twice and begun again. Each question comes padded to the length, and unpadded.

    The right answer is known, so it can show a fault of long prompts without any baseline.
    """
    writer = Writer(tokenizer)
    # Only `random()` is promised to give the same series in every Python.
    draw = Random(seed).random
    pairs = []
    for _ in range(_LISTS):
        shuffled = sorted(WORDS, key=lambda _: draw())
        words, others = shuffled[:_LIST_WORDS], shuffled[_LIST_WORDS:]
        line = " ".join(words)
        task = f"{line}\n{line}\n{' '.join(words[:_WORDS_GIVEN])}"
        expected = " " + " ".join(words[_WORDS_GIVEN : _WORDS_GIVEN + _WORDS_WANTED])
        bare = Question(task, task, writer.count(expected) + 1, expected)
        room = input_tokens - writer.count(f"the\n{task}") + 1 - tokenizer.num_special_tokens_to_add(False)
        if room <= 0:
            pairs.append((bare, bare))
            continue
        padding = writer.cut(" ".join(others[int(draw() * len(others))] for _ in range(room)), room)
        pairs.append((bare._replace(name=f"[{room} tokens]\n{task}", prompt=f"{padding}\n{task}"), bare))
    return pairs
