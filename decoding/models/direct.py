"""The forward pass of Llama and its close kin, on the model's own weights, in about half the calls.

A short step of a small model, and any step on a GPU, is bound by the host's time to call each kernel. Like
any other way to run a model, this one is used only if it gives the stock logits when the model loads.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

from .packing import PackedWeight, readable

_FAMILIES = ("llama", "mistral", "qwen2", "qwen3")

Attend = Callable[[torch.Tensor, torch.Tensor, torch.Tensor, float | None, int | None], torch.Tensor]
"""Given a layer's queries, keys and values as [tokens, heads, width], its scale and its window."""


class DirectPass:
    @staticmethod
    def suits(model: Any) -> bool:
        """Whether every part that is not called, but computed here, is transformers' own."""
        if not any(type(model).__module__ == _source(family) for family in _FAMILIES):
            return False
        return all(
            type(module).__module__ == type(model).__module__ and "forward" not in vars(module)
            for module in _bypassed(model)
        )

    def __init__(self, model: Any) -> None:
        self._body = model.model
        self._layers = [_Layer(layer) for layer in model.model.layers[: model.config.num_hidden_layers]]
        self._norm = _norm(model.model.norm)
        self.head = _linear(model.lm_head)
        self.divisible_head = _Head(model.lm_head) if _is_plain_linear(model.lm_head) else None
        modules = [*_bypassed(model), *filter(_is_plain_linear, model.modules())]
        self._hooks = [hooks for it in modules for hooks in (it._forward_hooks, it._forward_pre_hooks)]

    @property
    def is_hooked(self) -> bool:
        """Whether someone waits for a call that this pass would not make."""
        return any(self._hooks)

    def hidden_states(
        self, tokens: torch.Tensor, positions: torch.Tensor, wanted: torch.Tensor, attend: Attend
    ) -> torch.Tensor:
        """What `head` turns into the logits of the `wanted` tokens."""
        states = self._body.embed_tokens(tokens[None])[0]
        cos, sin = (each[0, :, None] for each in self._body.rotary_emb(states, positions[None]))
        first, second = sin.chunk(2, -1)
        sin = torch.cat((-first, second), -1)  # so that rotating half is a roll
        for layer in self._layers:
            attended = layer.attention(states, cos, sin, attend)
            if layer is self._layers[-1]:  # the other tokens' keys and values are stored by now
                states, attended = states.index_select(0, wanted), attended.index_select(0, wanted)
            states = layer.rest(states, attended)
        return self._norm(states)


class _Layer:
    def __init__(self, layer: Any) -> None:
        attention, mlp = layer.self_attn, layer.mlp
        self._width, self._scale = attention.head_dim, attention.scaling
        self._window = getattr(attention, "sliding_window", None)
        if attention.config.model_type == "mistral":
            self._window = attention.config.sliding_window
        self._before, self._between = _norm(layer.input_layernorm), _norm(layer.post_attention_layernorm)
        self._head_norms = [_norm(norm) for norm in _head_norms(attention)]
        self._query, self._key, self._value, self._output = (
            _linear(getattr(attention, f"{name}_proj")) for name in "qkvo"
        )
        self._gate, self._up, self._down = map(_linear, (mlp.gate_proj, mlp.up_proj, mlp.down_proj))
        self._activate = mlp.act_fn

    def attention(
        self, states: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor, attend: Attend
    ) -> torch.Tensor:
        states, shape = self._before(states), (states.shape[0], -1, self._width)
        query, key = self._query(states).view(shape), self._key(states).view(shape)
        value = self._value(states).view(shape)
        if self._head_norms:
            query, key = self._head_norms[0](query), self._head_norms[1](key)
        query = query.roll(self._width // 2, -1).mul_(sin).addcmul_(query, cos)
        key = key.roll(self._width // 2, -1).mul_(sin).addcmul_(key, cos)
        return attend(query, key, value, self._scale, self._window).flatten(1)

    def rest(self, states: torch.Tensor, attended: torch.Tensor) -> torch.Tensor:
        states = self._output(attended).add_(states)
        normed = self._between(states)
        return self._down(self._up(normed).mul_(self._activate(self._gate(normed)))).add_(states)


class _Head:
    def __init__(self, module: torch.nn.Linear) -> None:
        self._module, self._whole, self.width = module, _linear(module), module.weight.shape[0]

    def logits(self, states: torch.Tensor, tokens: torch.Tensor | None) -> torch.Tensor:
        if tokens is None:
            return self._whole(states)
        weight, bias = readable(self._module.weight), self._module.bias
        return functional.linear(
            states, weight.index_select(0, tokens), bias if bias is None else bias[tokens]
        )


def _linear(module: Any) -> Callable[[torch.Tensor], torch.Tensor]:
    if not _is_plain_linear(module):  # quantized, or with an adapter
        return module  # type: ignore[no-any-return]
    parameters = module._parameters

    def linear(inputs: torch.Tensor) -> torch.Tensor:
        weight, bias = parameters["weight"], parameters["bias"]
        if type(weight) is PackedWeight:
            return weight.linear(inputs, bias)
        return functional.linear(inputs, weight, bias)

    return linear


def _norm(module: Any) -> Callable[[torch.Tensor], torch.Tensor]:
    parameters, shape, epsilon = module._parameters, module.weight.shape, module.variance_epsilon
    if not (module.weight.is_cpu and module.weight.dtype == torch.float32):
        return lambda states: torch.rms_norm(states, shape, parameters["weight"], epsilon)
    # On a CPU that call is seven kernels and this is four, which saves a twentieth of a short step.
    root = math.sqrt(shape[0])
    zero, floor = module.weight.new_tensor([0, root * math.sqrt(epsilon)]).unbind()

    def norm(states: torch.Tensor) -> torch.Tensor:
        lengths = torch.linalg.vector_norm(states, 2, -1, True).hypot_(floor)
        return torch.addcdiv(zero, states, lengths, value=root).mul_(parameters["weight"])

    return norm


def _is_plain_linear(module: Any) -> bool:
    return (
        type(module) is torch.nn.Linear and "forward" not in vars(module) and "weight" in module._parameters
    )


def _head_norms(attention: Any) -> list[Any]:
    return [attention.q_norm, attention.k_norm] if hasattr(attention, "q_norm") else []


def _bypassed(model: Any) -> Any:
    """Outer parts come first, so that a caller can stop at one whose insides are unknown."""
    yield model
    yield model.model
    yield model.model.norm
    for layer in model.model.layers:
        yield layer
        yield from (layer.self_attn, layer.mlp, layer.input_layernorm, layer.post_attention_layernorm)
        yield from _head_norms(layer.self_attn)


def _source(family: str) -> str:
    return f"transformers.models.{family}.modeling_{family}"
