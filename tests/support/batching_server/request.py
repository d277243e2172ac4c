"""A checked request: its prompts in tokens, and its settings."""

import asyncio
import json
import zlib

MAX_MODEL_LEN = 2048
SYSTEM_PROMPT = "You are a helpful AI assistant named SmolLM, trained by Hugging Face"


def number(body, name, default, lowest, highest):
    value = body.get(name)
    if value is None:
        return default
    kinds = (int, float) if isinstance(default, float) else int
    if not isinstance(value, kinds) or not lowest <= value <= highest:
        raise ValueError(f"{name} must be in [{lowest}, {highest}], got {value!r}.")
    return value


def message_text(message):
    content = message.get("content") or ""
    if isinstance(content, list):
        content = "\n".join(part["text"] for part in content)
    for call in message.get("tool_calls") or []:
        content += json.dumps(call["function"], ensure_ascii=False)
    return content


def render_chat(body):
    """SmolLM2's chat template, with a turn that lists the tools."""
    turns = [(message["role"], message_text(message)) for message in body["messages"]]
    if turns[0][0] != "system":
        turns.insert(0, ("system", SYSTEM_PROMPT))
    if body.get("tools"):
        turns.insert(1, ("system", "Tools: " + json.dumps(body["tools"], ensure_ascii=False)))
    text = "".join(f"<|im_start|>{role}\n{content}<|im_end|>\n" for role, content in turns)
    if body.get("continue_final_message"):
        if body.get("add_generation_prompt"):
            raise ValueError("Cannot set both `continue_final_message` and `add_generation_prompt` to True.")
        return text.removesuffix("<|im_end|>\n")
    if body.get("add_generation_prompt", True):
        text += "<|im_start|>assistant\n"
    return text


def read_prompts(body, chat, vocabulary):
    given = render_chat(body) if chat else body["prompt"]
    if isinstance(given, str) or isinstance(given[0], int):
        given = [given]
    prompts = [vocabulary.encode(prompt) if isinstance(prompt, str) else prompt for prompt in given]
    for prompt in prompts:
        if not prompt:
            raise ValueError("The prompt cannot be empty.")
        if not all(token in vocabulary.pieces for token in prompt):
            raise ValueError("A token id is out of vocabulary.")
    return prompts


def read_max_tokens(body, chat, prompt_length):
    room = MAX_MODEL_LEN - prompt_length
    wanted = number(body, "max_tokens", None, 1, 2**63)
    wanted = number(body, "max_completion_tokens", wanted, 1, 2**63)
    if room < (wanted or 1):
        raise ValueError(
            f"This model's maximum context length is {MAX_MODEL_LEN} tokens. However, you requested "
            f"{wanted or 0} output tokens and your prompt contains {prompt_length} input tokens. "
            "Please reduce the length of the input prompt or the number of requested output tokens."
        )
    return wanted or (room if chat else min(room, 16))


def read_tool(body, prompt):
    """The function that the answer calls, or None. A free choice is a function of the prompt."""
    functions = [tool["function"] for tool in body.get("tools") or []]
    choice = body.get("tool_choice") or ("auto" if functions else "none")
    if choice == "none":
        return None
    if isinstance(choice, dict):
        functions = [function for function in functions if function["name"] == choice["function"]["name"]]
    if not functions:
        raise ValueError("`tool_choice` does not match any of the specified `tools`.")
    draw = zlib.crc32(repr(prompt).encode())
    if choice == "auto" and (draw % 2 or body.get("response_format")):
        return None
    return functions[draw // 2 % len(functions)]


def read_schema(body, tool):
    if tool:
        return tool.get("parameters") or {"type": "object"}
    wanted = body.get("response_format") or {"type": "text"}
    if wanted["type"] == "json_schema":
        return wanted["json_schema"]["schema"]
    if wanted["type"] == "json_object":
        return {"properties": {"answer": {"type": "string"}}}
    return None


class Request:
    def __init__(self, body, chat, vocabulary):
        self.chat = chat
        self.prompts = read_prompts(body, chat, vocabulary)
        self.max_tokens = read_max_tokens(body, chat, max(map(len, self.prompts)))
        self.min_tokens = number(body, "min_tokens", 0, 0, self.max_tokens)
        self.ignore_eos = bool(body.get("ignore_eos"))
        stop = body.get("stop") or []
        self.stop = [stop] if isinstance(stop, str) else stop
        if not all(isinstance(text, str) and text for text in self.stop):
            raise ValueError("stop cannot contain an empty string.")

        self.n = number(body, "n", 1, 1, 128)
        self.seed = number(body, "seed", None, -(2**63), 2**63)
        self.temperature = number(body, "temperature", 1.0, 0, 100)
        self.top_p = number(body, "top_p", 1.0, 1e-9, 1)
        self.top_k = number(body, "top_k", 0, -1, 2**31)
        self.min_p = number(body, "min_p", 0.0, 0, 1)
        self.presence_penalty = number(body, "presence_penalty", 0.0, -2, 2)
        self.frequency_penalty = number(body, "frequency_penalty", 0.0, -2, 2)
        self.repetition_penalty = number(body, "repetition_penalty", 1.0, 1e-9, 100)
        self.penalised = self.presence_penalty or self.frequency_penalty or self.repetition_penalty != 1
        self.greedy = self.temperature < 1e-5
        if self.greedy and self.n > 1:
            raise ValueError(f"n must be 1 when using greedy sampling, got {self.n}.")

        if chat:
            self.logprobs = number(body, "top_logprobs", 0, 0, 20) if body.get("logprobs") else None
        else:
            self.logprobs = number(body, "logprobs", None, 0, 20)
        self.tool = read_tool(body, self.prompts[0]) if chat else None
        self.named_tool = isinstance(body.get("tool_choice"), dict)
        self.schema = read_schema(body, self.tool)
        self.cache_salt = str(body.get("cache_salt"))

        self.stream = bool(body.get("stream"))
        options = body.get("stream_options") or {}
        if options and not self.stream:
            raise ValueError("Stream options can only be defined when `stream=True`.")
        self.include_usage = bool(options.get("include_usage"))
        self.continuous_usage = self.include_usage and bool(options.get("continuous_usage_stats"))

        self.sequences = []
        self.outputs = asyncio.Queue()  # Unbounded, so that a slow reader holds up nobody else.
        self.writing = False  # True while the connection waits for the client to read.
