"""A request's outputs in the shapes of the OpenAI API."""

import time
import uuid
from collections import Counter

from cache import BLOCK_SIZE


class Answer:
    def __init__(self, request, vocabulary, model_name):
        self.request = request
        self.vocabulary = vocabulary
        self.key = uuid.uuid4().hex[:16]
        kind = "chat.completion.chunk" if request.stream else "chat.completion"
        self.head = {
            "id": ("chatcmpl-" if request.chat else "cmpl-") + self.key,
            "object": kind if request.chat else "text_completion",
            "created": int(time.time()),
            "model": model_name,
        }
        self.completion_tokens = 0
        self.offsets = Counter()

    def usage(self):
        prompt_tokens = sum(map(len, self.request.prompts))
        hits = sum(sequence.hits for sequence in self.request.sequences[:: self.request.n])
        return {
            "prompt_tokens": prompt_tokens,
            "total_tokens": prompt_tokens + self.completion_tokens,
            "completion_tokens": self.completion_tokens,
            "prompt_tokens_details": {"cached_tokens": hits * BLOCK_SIZE},
        }

    def whole(self, choices):
        return {**self.head, "choices": choices, "usage": self.usage()}

    def chunk(self, choice):
        if self.request.continuous_usage:
            return self.whole([choice])
        return {**self.head, "choices": [choice]}

    def opening(self, index):
        delta = {"role": "assistant", "content": ""}
        if self.request.tool:
            delta["tool_calls"] = [{"index": 0, **self.tool_call(index, "")}]
        return {"index": index, "delta": delta, "logprobs": None, "finish_reason": None}

    def tool_call(self, index, arguments):
        function = {"name": self.request.tool["name"], "arguments": arguments}
        return {"id": f"chatcmpl-tool-{self.key}{index}", "type": "function", "function": function}

    def choice(self, outputs):
        """One choice from its outputs: one of them in a stream, or else all."""
        request = self.request
        index = outputs[0].index
        reason = outputs[-1].finish_reason
        text = "".join(output.text for output in outputs)
        self.completion_tokens += len(outputs)
        if request.tool and reason == "stop" and not request.named_tool:
            reason = "tool_calls"
        choice = {"index": index, "logprobs": self.logprobs(outputs), "finish_reason": reason}
        if not request.chat:
            choice["text"] = text
        elif request.stream and request.tool:
            choice["delta"] = {"tool_calls": [{"index": 0, "function": {"arguments": text}}]}
        elif request.stream:
            choice["delta"] = {"content": text}
        elif request.tool:
            calls = [self.tool_call(index, text)]
            choice["message"] = {"role": "assistant", "content": None, "tool_calls": calls}
        else:
            choice["message"] = {"role": "assistant", "content": text}
        return choice

    def logprobs(self, outputs):
        if self.request.logprobs is None:
            return None
        if self.request.chat:
            return {"content": [self.chat_logprobs(output) for output in outputs]}
        columns = {"text_offset": [], "tokens": [], "token_logprobs": [], "top_logprobs": []}
        for output in outputs:
            name = self.name(output.token)
            top = {}
            for token in [*self.likeliest(output), output.token]:
                top.setdefault(self.name(token), output.logprobs[token])
            columns["text_offset"].append(self.offsets[output.index])
            columns["tokens"].append(name)
            columns["token_logprobs"].append(output.logprobs[output.token])
            columns["top_logprobs"].append(top)
            self.offsets[output.index] += len(name)
        return columns

    def chat_logprobs(self, output):
        top = [self.entry(output, token) for token in self.likeliest(output)]
        return {**self.entry(output, output.token), "top_logprobs": top}

    def entry(self, output, token):
        piece = self.vocabulary.pieces[token]
        return {"token": self.name(token), "logprob": output.logprobs[token], "bytes": list(piece)}

    def likeliest(self, output):
        return sorted(output.logprobs, key=output.logprobs.get, reverse=True)[: self.request.logprobs]

    def name(self, token):
        return self.vocabulary.pieces[token].decode(errors="replace")
