"""A model as the generator runs it, without changing the model that its caller holds."""

from __future__ import annotations

import copy
import functools
from types import MethodType
from typing import Any

import torch
from transformers import PretrainedConfig


def private_view(model: Any) -> Any:
    """The same weights and hooks under a configuration of their own, in evaluation mode.

    The caller's model is left as it was, and stays usable from other threads. Modules that would not differ
    are shared, not copied: a quantized layer may repack its weights on first use, and note that on itself.
    """

    def differs(module: torch.nn.Module) -> bool:
        return module.training or any(isinstance(value, PretrainedConfig) for value in vars(module).values())

    originals = [module for module in model.modules() if any(map(differs, module.modules()))]
    views = {id(module): object.__new__(type(module)) for module in originals}
    configs: dict[int, Any] = {}

    def translate(value: Any) -> Any:
        if isinstance(value, PretrainedConfig):
            return copy.deepcopy(value, configs)
        if isinstance(value, MethodType) and id(value.__self__) in views:
            return MethodType(value.__func__, views[id(value.__self__)])
        if isinstance(value, functools.partial):  # how accelerate wraps the forward of a dispatched module
            return functools.partial(value.func, *map(translate, value.args), **value.keywords)
        return views.get(id(value), value)

    for module in originals:
        state = {name: translate(value) for name, value in vars(module).items()}
        state["_modules"] = {name: translate(child) for name, child in module._modules.items()}
        vars(views[id(module)]).update(state, training=False)
    return views[id(model)]
