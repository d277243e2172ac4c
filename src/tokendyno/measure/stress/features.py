"""What a stress load's request can ask for besides plain greedy text. An engine may lack any of these."""

from collections.abc import Callable
from dataclasses import dataclass, field
from random import Random
from typing import Any

from tokendyno.measure.caller import Exchange
from tokendyno.measure.load.unstreamed import Unstreamed
from tokendyno.measure.traffic.greedy import LIKELIEST, NEARLY_GREEDY
from tokendyno.measure.traffic.script import Body
from tokendyno.measure.traffic.words import WORDS

# What every engine must bear, so none is asked first.
SHAPES = ("cancel", "stall", "shared_prefix", "block_border", "long_prompt", "long_answer", "context_limit")
# Scripts whose characters take several bytes, and often several tokens.
OTHER_SCRIPTS = (
    "今天的天气很好，我们去河边散步吧。",  # noqa: RUF001
    "駅の近くに新しい本屋ができました。",
    "내일 아침에 다시 이야기합시다.",
    "Завтра мы поедем к морю на поезде.",
    "نشرب الشاي في الحديقة كل مساء.",
    "बच्चे बगीचे में खेल रहे हैं।",
    "วันนี้ฝนตกหนักมาก",
    "Größe, déjà vu, naïve, e\u0301 ∑ √2 🙂 👩‍🔬 🇳🇴",
)


@dataclass
class Draft:
    """A request in the making."""

    random: Random
    words: tuple[str, ...]  # that its answer is likely to have
    chat: bool = False
    sampling: dict[str, Any] = field(default_factory=dict)  # as in `Sampling`, which each engine translates
    fields: Body = field(default_factory=dict)  # sent as they are
    streamed: bool = True
    foreign_text: str = ""


def _chat(draft: Draft) -> None:
    draft.chat = True


def _n(draft: Draft) -> None:
    draft.fields["n"] = draft.random.choice((2, 2, 2, 3, 4))
    draft.sampling.setdefault("temperature", NEARLY_GREEDY)


def _sampling(draft: Draft) -> None:
    pairs = ((0.3, 1.0), (0.5, 1.0), (0.7, 0.95), (1.0, 0.9), (1.0, 0.1), (1.2, 0.8))
    temperature, top_p = draft.random.choice(pairs)
    draft.sampling |= {"temperature": temperature, "top_p": top_p}


def _top_k(draft: Draft) -> None:
    draft.sampling |= {"temperature": 0.8, "top_k": draft.random.choice((1, 2, 40, 200))}


def _penalties(draft: Draft) -> None:
    for name in ("presence_penalty", "frequency_penalty"):
        draft.sampling[name] = draft.random.choice((0.1, 0.5, 1.5))


def _repetition_penalty(draft: Draft) -> None:
    draft.sampling["repetition_penalty"] = draft.random.choice((1.05, 1.3))


def _stop(draft: Draft) -> None:
    """Some are met, and some only begun, so that the engine holds text back and then lets it go."""
    word = draft.random.choice(draft.words)
    draft.fields["stop"] = draft.random.sample(
        (word, word[1:], f"{word} zz", "\n\n"), draft.random.randint(1, 4)
    )


def _logprobs(draft: Draft) -> None:
    draft.sampling["logprobs"] = draft.random.choice((1, 2, LIKELIEST))


def _object_schema(random: Random) -> Body:
    """Seldom the same twice, since engines compile and cache each."""
    flag = {"type": "boolean"}
    kinds = (
        flag,
        {"type": "integer"},
        {"type": "string"},
        {"type": "string", "enum": random.sample(WORDS, 3)},
        {"type": "array", "items": flag},
    )
    return _object_of({name: random.choice(kinds) for name in random.sample(WORDS, random.randint(1, 3))})


def _object_of(properties: Body) -> Body:
    required = list(properties)
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}


def _schema(draft: Draft) -> None:
    draft.chat = True
    schema = {"name": "answer", "schema": _object_schema(draft.random)}
    draft.fields["response_format"] = {"type": "json_schema", "json_schema": schema}


def _tools(draft: Draft) -> None:
    draft.chat = True
    word, *choices = draft.random.sample(WORDS, 4)
    parameters = _object_of({word: {"type": "string", "enum": choices}, "exact": {"type": "boolean"}})
    function = {"name": f"get_{word}", "description": "Looks it up.", "parameters": parameters}
    draft.fields["tools"] = [{"type": "function", "function": function}]


def _required_tool(draft: Draft) -> None:
    _tools(draft)
    draft.fields["tool_choice"] = "required"


def _other_scripts(draft: Draft) -> None:
    draft.foreign_text = draft.random.choice(OTHER_SCRIPTS)


def _unstreamed(draft: Draft) -> None:
    draft.streamed = False


FEATURES: dict[str, Callable[[Draft], None]] = {
    add.__name__[1:]: add
    for add in (
        _chat, _sampling, _top_k, _n, _penalties, _repetition_penalty, _stop, _logprobs, _schema, _tools,
        _required_tool, _other_scripts, _unstreamed,
    )
}  # fmt: skip
# With the first, a request cannot have the others.
EXCLUDES = {"schema": ("tools", "required_tool", "stop"), "required_tool": ("tools", "stop")}
IN_CHAT = ("schema", "tools", "required_tool")


def is_ignored(feature: str, exchange: Exchange) -> bool:
    """Where its answer shows that."""
    stream = exchange.stream
    match feature:
        case "n":
            return len(stream.choices) == 1
        case "logprobs":
            return not any(b'logprob"' in event or b"token_logprobs" in event for event in stream.events)
        case "schema":
            said = "".join(stream.texts[len(stream.thoughts) :]).lstrip()
            return bool(said) and not said.startswith("{")
        case "unstreamed":
            return isinstance(stream, Unstreamed) and stream.was_streamed
    return False
