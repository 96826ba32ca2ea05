"""One conversation through each of the three APIs, with their official clients."""

import json
from dataclasses import dataclass, field
from typing import Any

from scripting import Stage


@dataclass
class Said:
    reasoning: str = ""
    text: str = ""
    calls: list[tuple[str, Any]] = field(default_factory=list)
    ending: str = "stop"  # in the chat API's words


class Conversation:
    """`tools` are functions as the chat API has them."""

    def __init__(self, stage: Stage, model: str, tools: list[Any], stream: bool) -> None:
        self.stage, self.model, self.tools, self.stream = stage, model, tools, stream
        self.history: list[Any] = [{"role": "user", "content": "QUESTION"}]
        self.ids: list[str] = []  # of the last answer's calls
        self.counts = (0, 0)  # its prompt's tokens, and those of them that were cached

    def ask(self) -> Said:
        raise NotImplementedError

    def give(self, results: list[str]) -> None:
        raise NotImplementedError


class Chat(Conversation):
    def ask(self) -> Said:
        tools = [{"type": "function", "function": tool} for tool in self.tools]
        fields: Any = {"model": self.model, "messages": self.history, "tools": tools}
        completions = self.stage.openai.chat.completions
        if self.stream:
            with completions.stream(**fields, stream_options={"include_usage": True}) as stream:
                reply: Any = stream.get_final_completion()
        else:
            reply = completions.create(**fields)
        message = reply.choices[0].message.to_dict()
        self.history.append(message)
        calls = message.get("tool_calls") or []
        self.ids = [call["id"] for call in calls]
        self.counts = reply.usage.prompt_tokens, reply.usage.prompt_tokens_details.cached_tokens
        return Said(
            message.get("reasoning_content", ""),
            message["content"] or "",
            [(c["function"]["name"], json.loads(c["function"]["arguments"])) for c in calls],
            reply.choices[0].finish_reason,
        )

    def give(self, results: list[str]) -> None:
        for call, result in zip(self.ids, results, strict=True):
            self.history.append({"role": "tool", "tool_call_id": call, "content": result})


class Responses(Conversation):
    def ask(self) -> Said:
        tools = [{"type": "function", **tool} for tool in self.tools]
        fields: Any = {"model": self.model, "input": self.history, "tools": tools, "store": False}
        if self.stream:
            with self.stage.openai.responses.stream(**fields) as stream:
                reply: Any = stream.get_final_response()
        else:
            reply = self.stage.openai.responses.create(**fields)
        self.history += [item.to_dict(warnings=False) for item in reply.output]
        calls = [item for item in reply.output if item.type == "function_call"]
        self.ids = [call.call_id for call in calls]
        self.counts = reply.usage.input_tokens, reply.usage.input_tokens_details.cached_tokens
        assert reply.status == "completed"
        return Said(
            "".join(item.content[0].text for item in reply.output if item.type == "reasoning"),
            reply.output_text,
            [(call.name, json.loads(call.arguments)) for call in calls],
            "tool_calls" if calls else "stop",
        )

    def give(self, results: list[str]) -> None:
        for call, result in zip(self.ids, results, strict=True):
            self.history.append({"type": "function_call_output", "call_id": call, "output": result})


STOP_REASONS = {"end_turn": "stop", "tool_use": "tool_calls", "max_tokens": "length"}


class Messages(Conversation):
    def ask(self) -> Said:
        tools = [{"name": t["name"], "input_schema": t["parameters"]} for t in self.tools]
        fields: Any = {"model": self.model, "messages": self.history, "tools": tools}
        fields |= {"max_tokens": 10000, "thinking": {"type": "adaptive"}}
        if self.stream:
            with self.stage.anthropic.messages.stream(**fields) as stream:
                reply: Any = stream.get_final_message()
        else:
            reply = self.stage.anthropic.messages.create(**fields)
        self.history.append({"role": "assistant", "content": reply.content})
        calls = [block for block in reply.content if block.type == "tool_use"]
        self.ids = [call.id for call in calls]
        cached = reply.usage.cache_read_input_tokens
        self.counts = reply.usage.input_tokens + cached, cached
        assert all(block.signature for block in reply.content if block.type == "thinking")
        return Said(
            "".join(block.thinking for block in reply.content if block.type == "thinking"),
            "".join(block.text for block in reply.content if block.type == "text"),
            [(call.name, call.input) for call in calls],
            STOP_REASONS[reply.stop_reason],
        )

    def give(self, results: list[str]) -> None:
        pairs = zip(self.ids, results, strict=True)
        blocks = [{"type": "tool_result", "tool_use_id": i, "content": r} for i, r in pairs]
        self.history.append({"role": "user", "content": blocks})


APIS = {"chat": Chat, "responses": Responses, "messages": Messages}
