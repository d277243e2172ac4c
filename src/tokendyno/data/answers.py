"""What an engine answered to fixed questions, and how much work a load made it do."""

import re

from tokendyno.data.base import IfSet, Spec

# What the pictures show: the first colour with the first shape, and so on.
COLOURS, SHAPES = ("red", "blue", "green", "yellow"), ("circle", "square", "triangle", "star")


class Reply(Spec):
    """One greedy answer. Where the engine gives no log-probabilities, it has only its text.

    An embedding or a ranking's score is a reply too. Its text then only shows it.
    """

    prompt: str  # names the question; padding is left out
    text: str
    tokens: tuple[str, ...] = ()
    logprobs: tuple[float, ...] = ()  # of each token, like the next
    likeliest: tuple[dict[str, float], ...] = ()  # a few tokens with their log-probabilities
    expected: str = ""  # how the answer must begin, where that is known
    extended: bool = False  # more tokens were asked for, since the model opens its answers alike
    vector: IfSet[tuple[float, ...]] = ()  # the score, or an embedding shortened so as to keep its distances
    spread: IfSet[float] = 0  # how far apart the vectors of the fixed questions lay in its start

    @property
    def words(self) -> set[str]:
        return set(re.findall(r"[a-z]+", self.text.lower()))

    @property
    def names_it(self) -> bool:
        """Of a question about a picture."""
        return self.expected in self.words

    @property
    def is_right(self) -> bool:
        return self.text.startswith(self.expected)

    @property
    def has_a_right_word(self) -> bool:
        return bool(set(self.expected.split()) & set(self.text.split()))

    @property
    def is_scored(self) -> bool:
        """Tokens that do not spell the text, as with half characters, cannot be matched with others."""
        return bool(self.tokens) and "".join(self.tokens).strip() == self.text.strip()


Replies = tuple[Reply, ...]


class Parting(Spec):
    """A place at which the idle engine, given the answer up to there, goes on otherwise."""

    at: int  # in tokens
    gap: float | None = None  # by how much its log-probability for the answer's token is lower, if it tells
    listed: bool = False  # or else `gap` is only the least that it can be
    symbols: bool = False  # the answer has no word from here on, while the idle engine has

    @property
    def is_a_miss(self) -> bool:
        return self.gap is not None and self.gap >= (1.5 if self.listed else 0.75)

    @property
    def is_a_near_tie(self) -> bool:
        return self.listed and not self.is_a_miss


class Followed(Spec):
    """An answer that was given under load, and then asked of the idle engine piece by piece."""

    name: str
    tokens: int
    checked: int  # of those
    in_part: bool = False  # only around a place at which it looked odd
    partings: tuple[Parting, ...] = ()
    example: dict[str, str] = {}  # texts around its gravest parting; empty where they are the user's own


class Answers(Spec):
    """What one start answered around one case. A question whose request failed has no reply."""

    alone: Replies = ()  # one at a time
    repeated: Replies = ()  # the same again, which shows whether the engine agrees with itself
    loaded: Replies = ()  # the same again, among `streams` open requests
    padded: Replies = ()  # word lists to copy, behind padding up to `input_tokens`, among the same requests
    unpadded: Replies = ()  # the same lists alone. Asked only once a padded one was missed
    long: Replies = ()  # whole answers of the idle engine. The user's own are hashed, token by token
    is_hashed: bool = False
    far: Replies = ()  # word lists to copy from the far end of `input_tokens`
    far_again: Replies = ()  # the same again, through the prefix cache
    followed: tuple[Followed, ...] | None = None  # None where that is not done
    foreign: tuple[str, ...] = ()  # answers that hold another request's words, each as a sentence
    pictures: IfSet[Replies] = ()  # about generated pictures, one at a time
    pictures_at_first: IfSet[Replies] = ()  # the same, where they were asked again with more tokens
    pictures_loaded: IfSet[Replies] = ()  # among the workload's requests
    unsorted: IfSet[bool] = False  # a ranking did not come best first
    streams: int = 1  # of embeddings and rankings, the inputs of all open requests
    input_tokens: int = 0
    own_prompts: tuple[str, ...] = ()  # those that the user added
    unasked: str = ""  # why there is nothing to judge
    broke_on: str = ""  # the questions on most of which the server broke, and how
    logprobs_crash: str = ""  # how an earlier start died when asked for them; this one was asked by text

    @property
    def are_vectors(self) -> bool:
        return bool(self.alone and self.alone[0].vector)

    @property
    def singles(self) -> Replies:
        """All that `loaded` may repeat. Long texts that were embedded by themselves are among them."""
        return (*self.alone, *self.padded, *self.unpadded) if self.are_vectors else self.alone

    @property
    def are_worth_asking(self) -> bool:
        """Whether further questions could show anything. A server that answers all alike is asked only 3."""
        return len(self.alone) > 3


class Noise(Spec):
    """How far answers lie apart where nothing was changed. The measures are those of `Drift`."""

    distance: float = 0
    parting: float = 0


class KnownAnswers(Spec):
    """The answers that later starts are held to."""

    alone: Replies
    padded: Replies = ()
    long: Replies = ()  # with those from the far end
    noise: Noise = Noise()  # between starts, or between two askings
    batch_noise: Noise = Noise()  # between alone and in a batch. A file without it passed the least limits
    batched: bool = True  # False if no batch was asked, so that nothing is known of one
    logprobs_crash: bool = False
    pictures: IfSet[Replies] = ()
    unsorted: IfSet[bool] = False


class Work(Spec):
    """What the successful requests of a load came to. Shares are means over them."""

    form: tuple[str, ...] = ()  # the API, and the optional fields that the server took
    requests: int
    asked_input_tokens: float | None = None  # a request, as we count
    input_tokens: float | None = None  # a request, as the server counts, like the next
    output_tokens: float
    output_share: float  # of the tokens that were asked for
    output_share_sd: float = 0
    token_length: float | None = None  # characters of text for each counted token
    token_length_sd: float = 0
    cached_share: float | None = None  # of the prompt tokens, beyond what the workload shares on purpose
    degenerate_share: float | None = None
    stuck_share: float | None = None  # like the next, as `LoadInfo` counts them
    stuck_alike_share: float | None = None
    # A stress load has only these.
    features: tuple[str, ...] | None = None  # that the engine took
    longest_prompt: int | None = None  # that it served
    context_tokens: int | None = None  # beyond which it refuses
