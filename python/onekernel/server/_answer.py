"""Writes a job's pieces in OpenAI's JSON."""

import json
import operator
import secrets
import time
from typing import Any

from onekernel.server._calls import CallPiece
from onekernel.server._choice import Piece
from onekernel.server._jobs import Job
from onekernel.server._model import ServedModel

Json = dict[str, Any]

to_json = json.JSONEncoder(separators=(",", ":"), allow_nan=False, check_circular=False).encode

# JSON has no infinity. This is OpenAI's value for a token that is very unlikely.
_LEAST_LOGPROB = -9999.0


def event(document: Json) -> str:
    return f"data: {to_json(document)}\n\n"


class Answer:
    def __init__(self, model: ServedModel, job: Job) -> None:
        self._model = model
        self._job = job
        self._order = order = job.order
        kind = "chat.completion.chunk" if order.stream else "chat.completion"
        head = {
            "id": f"{'chatcmpl' if order.is_chat else 'cmpl'}-{secrets.token_hex(16)}",
            "object": kind if order.is_chat else "text_completion",
            "created": int(time.time()),
            "model": order.model_name,
        }
        self._head = to_json(head).removesuffix("}") + ',"choices":['
        self._started: set[int] = set()
        self._prompt_tokens = sum(len(prompt.ids) for prompt in order.prompts)
        self._sent_tokens = 0

    def chunk(self, piece: Piece) -> str:
        choice = to_json(self._choice(piece))
        usage = ""
        if self._order.running_usage:
            usage = f',"usage":{to_json(self._usage())}'
        elif self._order.final_usage:
            usage = ',"usage":null'
        return f"data: {self._head}{choice}]{usage}}}\n\n"

    def last_chunks(self) -> str:
        usage = f'data: {self._head}],"usage":{to_json(self._full_usage())}}}\n\n'
        return f"{usage if self._order.final_usage else ''}data: [DONE]\n\n"

    def whole(self) -> str:
        choices = ",".join(to_json(self._choice(piece)) for _, piece in sorted(self._job.whole.items()))
        tail: Json = {"usage": self._full_usage()}
        if self._order.is_chat and self._order.return_token_ids:
            tail["prompt_token_ids"] = self._order.prompts[0].ids
        return f"{self._head}{choices}],{to_json(tail).removeprefix('{')}"

    def _usage(self) -> Json:
        return {
            "prompt_tokens": self._prompt_tokens,
            "completion_tokens": self._sent_tokens,
            "total_tokens": self._prompt_tokens + self._sent_tokens,
        }

    def _full_usage(self) -> Json:
        cached = sum(choice.cached_tokens for choice in self._job.choices[:: self._order.n])
        return self._usage() | {"prompt_tokens_details": {"cached_tokens": cached}}

    def _choice(self, piece: Piece) -> Json:
        order = self._order
        first = piece.index not in self._started
        self._started.add(piece.index)
        self._sent_tokens += len(piece.token_ids) - piece.echoed

        choice: Json = {"index": piece.index}
        if order.is_chat:
            message: Json = {"role": "assistant"} if first else {}
            message["content"] = piece.text or (None if piece.calls else "")
            if piece.calls:
                message["tool_calls"] = [self._call(call) for call in piece.calls]
            choice["delta" if order.stream else "message"] = message
        else:
            choice["text"] = piece.text
        choice["logprobs"] = None
        if order.params.logprobs is not None:
            choice["logprobs"] = self._chat_logprobs(piece) if order.is_chat else self._text_logprobs(piece)
        choice["finish_reason"] = piece.finish_reason
        if piece.finish_reason:
            choice["stop_reason"] = piece.stop_reason
        if order.return_token_ids or self._model.tokenizer is None:
            choice["token_ids"] = piece.token_ids[piece.echoed :]
        if order.return_token_ids and first and not order.is_chat:
            choice["prompt_token_ids"] = self._job.choices[piece.index].prompt.ids
        return choice

    def _call(self, call: CallPiece) -> Json:
        result: Json = {"index": call.index} if self._order.stream else {}
        if call.id is None:
            return result | {"function": {"arguments": call.arguments}}
        function = {"name": call.name, "arguments": call.arguments}
        return result | {"id": call.id, "type": "function", "function": function}

    def _text_logprobs(self, piece: Piece) -> Json:
        chosen: list[float | None] = []
        top: list[dict[str, float] | None] = []
        for token_id, found in zip(piece.token_ids, piece.logprobs, strict=True):
            chosen.append(None if found is None else max(found[token_id], _LEAST_LOGPROB))
            named: dict[str, float] = {}
            for other, logprob in _ranked(found or {}):
                named.setdefault(self._name(other), logprob)
            top.append(named or None)
        tokens = [self._name(token_id) for token_id in piece.token_ids]
        return {"tokens": tokens, "token_logprobs": chosen, "top_logprobs": top, "text_offset": piece.offsets}

    def _chat_logprobs(self, piece: Piece) -> Json:
        def entry(token_id: int, logprob: float) -> Json:
            spelled = self._model.token_bytes(token_id) or b""
            return {"token": self._name(token_id), "logprob": logprob, "bytes": list(spelled)}

        content = []
        for token_id, found in zip(piece.token_ids, piece.logprobs, strict=True):
            assert found is not None
            top = [entry(*other) for other in _ranked(found)[: self._order.params.logprobs]]
            content.append(entry(token_id, max(found[token_id], _LEAST_LOGPROB)) | {"top_logprobs": top})
        return {"content": content}

    def _name(self, token_id: int) -> str:
        spelled = None if self._order.tokens_as_ids else self._model.token_bytes(token_id)
        if spelled is None:
            return f"token_id:{token_id}"
        try:
            return spelled.decode()
        except UnicodeDecodeError:  # part of a character, in OpenAI's notation
            return "bytes:" + "".join(f"\\x{byte:02x}" for byte in spelled)


def _ranked(logprobs: dict[int, float]) -> list[tuple[int, float]]:
    ranked = sorted(logprobs.items(), key=operator.itemgetter(1), reverse=True)
    return [(token_id, max(logprob, _LEAST_LOGPROB)) for token_id, logprob in ranked]
