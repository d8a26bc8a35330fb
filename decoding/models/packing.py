"""A float32 model whose matrices stay in the 16 bits that they were published in.

A CPU spends a short step reading weights, so half the bytes take half the time. FBGEMM's kernel, which picks
its instructions for the CPU that it runs on, widens each weight as it reads it and computes in float32.

A packed weight is still a float32 tensor to whoever holds the model: any use of it but a product without
gradients turns it back into the one that it was, bit for bit, for good.
"""

from __future__ import annotations

import ctypes
import platform
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional
from torch.utils._pytree import tree_map_only

# float16 holds a bfloat16 exactly, unless it is huge or below 2**-17. A tiny one moves by at most 2**-25.
_MAX_ERROR = 2.0**-25
_MAX_INEXACT_SHARE = 1 / 64


class PackedWeight(torch.Tensor):
    _packed: Any
    _multiply: Any
    _inexact: tuple[torch.Tensor, torch.Tensor]
    """The places and true values of the weights that float16 rounds."""
    _plain: torch.Tensor | None
    """The matrix in float32, where it is also an embedding or has been turned back."""

    @classmethod
    def of(cls, weight: torch.Tensor, *, keeps_rows: bool) -> PackedWeight | None:
        """None if 16 bits would lose something."""
        plain = weight.detach().contiguous()
        flat = plain.view(-1)
        is_inexact = flat.half() != flat
        if is_inexact.count_nonzero() > _MAX_INEXACT_SHARE * len(flat):
            return None
        places = is_inexact.nonzero()[:, 0]
        values = flat[places]
        if not ((values.half() - values).abs() <= _MAX_ERROR).all():
            return None
        self: PackedWeight = torch.Tensor._make_wrapper_subclass(
            cls, plain.shape, dtype=plain.dtype, device=plain.device, requires_grad=weight.requires_grad
        )
        self._packed = torch.ops.quantized.linear_prepack_fp16(plain, None)
        # The operator itself. Its wrapper searches the arguments in Python, which costs as much as a product.
        self._multiply = torch.ops.quantized.linear_dynamic_fp16.default._op
        self._inexact = places, values
        self._plain = plain if keeps_rows else None
        self._is_param = True  # how a subclass passes for a Parameter
        return self

    def unpacked(self) -> torch.Tensor:
        """For reading. The weight stays packed."""
        packed, plain = self._packed, self._plain
        if plain is None:
            with torch.inference_mode(False):
                plain = torch.ops.quantized.linear_unpack_fp16(packed)[0].float().contiguous()
                plain.view(-1).index_copy_(0, *self._inexact)
        return plain

    def linear(self, inputs: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
        packed = self._packed
        if packed is None:
            return functional.linear(inputs, self.unpacked(), bias)
        outputs: torch.Tensor = self._multiply(inputs, packed)
        return outputs if bias is None else outputs.add_(bias)

    def _turn_back(self) -> torch.Tensor:
        self._plain = self.unpacked()
        self._packed = None
        return self._plain

    def _replace(self, data: torch.Tensor) -> None:
        """For `weight.data = data`: this object becomes an ordinary parameter, wherever it is held."""
        if data is not self:
            torch.utils.swap_tensors(self, torch.nn.Parameter(data.detach(), self.requires_grad))

    def __deepcopy__(self, memo: dict[int, Any]) -> torch.Tensor:
        return torch.nn.Parameter(self.unpacked().clone(), self.requires_grad)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return torch.nn.Parameter(self.unpacked(), self.requires_grad).__reduce_ex__(protocol)

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if len(args) > 1 and type(args[0]) is torch.Tensor and isinstance(args[1], cls):
            inputs, weight, *rest = args
            if func is functional.embedding and not torch.is_grad_enabled():
                return func(inputs, weight.unpacked(), *rest, **kwargs)
            if func is functional.linear and not torch.is_grad_enabled() and _is_plain_product(inputs):
                return weight.linear(inputs, rest[0] if rest else kwargs.get("bias"))
        if func == _SET_DATA and isinstance(args[0], cls):
            return args[0]._replace(args[1])
        if func in _NEED_MEMORY and isinstance(args[0], cls):
            return func(args[0]._turn_back(), *args[1:], **kwargs)
        with torch._C.DisableTorchFunctionSubclass():
            return func(*args, **kwargs)

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        args, kwargs = tree_map_only(cls, cls._turn_back, (args, kwargs or {}))
        return func(*args, **kwargs)


_SET_DATA = torch.Tensor.data.__set__  # type: ignore[attr-defined]
_NEED_MEMORY = {torch.Tensor.data_ptr, torch.Tensor.untyped_storage, torch.Tensor.tolist}


def _is_plain_product(inputs: torch.Tensor) -> bool:
    return inputs.dtype == torch.float32 and inputs.ndim > 1 and not torch.is_autocast_enabled("cpu")


def pack_weights(model: Any) -> None:
    """Pack each linear layer that loses nothing by it. On a CPU that FBGEMM does not serve, none."""
    has_operator = hasattr(torch.ops.quantized, "linear_dynamic_fp16")  # torch means to move it elsewhere
    if not has_operator or torch.backends.quantized.engine not in ("x86", "fbgemm"):
        return
    holders: dict[int, list[tuple[torch.nn.Module, str]]] = {}
    for module in model.modules():
        for name, weight in module.named_parameters(recurse=False):
            holders.setdefault(id(weight), []).append((module, name))
    head = model.get_output_embeddings()
    for places in holders.values():
        modules = [module for module, _ in places]
        weight = getattr(*places[0])
        is_matrix = weight.ndim == 2 and any(type(module) is torch.nn.Linear for module in modules)
        if (
            is_matrix
            and type(weight) is torch.nn.Parameter
            and weight.is_cpu
            and weight.dtype == torch.float32
        ):
            packed = PackedWeight.of(weight, keeps_rows=head in modules or len(modules) > 1)
            if packed is not None:
                for module, name in places:
                    setattr(module, name, packed)
                _release_freed_memory()


def _release_freed_memory() -> None:
    """glibc would keep the float32 matrices' memory for the threads that loaded them, which have ended."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def readable(weight: torch.Tensor) -> torch.Tensor:
    """A weight's values, without turning a packed one back."""
    return weight.unpacked() if isinstance(weight, PackedWeight) else weight
