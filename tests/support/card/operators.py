"""Runs each operator on CUDA tensors with its CPU kernel, under CUDA's rules about devices."""

import threading
from collections import Counter

import torch
from support.card.kernels import ON_CPU
from torch.nn.attention.bias import CausalBias
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

aten = torch.ops.aten
# These launch no kernel, so torch's own CUDA code runs them.
NATIVE = {
    *(aten.empty, aten.empty_strided, aten.empty_like, aten.new_empty, aten.new_empty_strided, aten.set_),
    *(aten.resize_, aten._unsafe_view, aten.record_stream, aten._fused_sdp_choice),
    *(aten.is_pinned, aten._pin_memory),
}
CROSSING = {aten._to_copy, aten.copy_, aten._foreach_copy_}
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
SYNCING = {
    *(aten._local_scalar_dense, aten.nonzero, aten.masked_select),
    *(aten.unique_consecutive, aten._unique2, aten.equal),
}

kernels, syncs = Counter(), Counter()


def mapped(function, value):
    """This is ten times as fast as torch's tree_map_only."""
    if isinstance(value, torch.Tensor):
        return function(value)
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)([mapped(function, one) for one in value])
    return {name: mapped(function, one) for name, one in value.items()} if isinstance(value, dict) else value


def tensors_in(value):
    found = []
    mapped(found.append, value)
    return found


def on_host(tensor):
    """Return the same memory as a CPU tensor."""
    if not tensor.is_cuda:
        return tensor
    own = tensor.untyped_storage()
    storage = torch._C._construct_storage_from_data_pointer(own.data_ptr(), torch.device("cpu"), own.nbytes())
    empty = torch.empty(0, dtype=tensor.dtype, device="cpu")
    return empty.set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())


class Card(TorchDispatchMode):
    @classmethod
    def ignore_compile_internals(cls):
        return True

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs, kind = dict(kwargs or {}), operator.overloadpacket
        if torch.is_inference_mode_enabled():  # Operators such as `to` then arrive whole, as if views.
            with self:
                if (result := operator.decompose(*args, **kwargs)) is not NotImplemented:
                    return result
        if operator.is_view or kind in NATIVE or torch.Tag.inplace_view in operator.tags:
            return operator(*args, **kwargs)
        given, target = tensors_in((args, kwargs)), kwargs.get("device")
        has_cuda = any(tensor.is_cuda for tensor in given)
        to_card = target.type == "cuda" if target else has_cuda
        if not (to_card or has_cuda) or (target and target.type == "meta"):
            return operator(*args, **kwargs)
        if any(type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__ for tensor in given):
            return NotImplemented
        require_one_device(operator, args, kwargs, given)
        kernels[str(kind)] += 1
        if waits_for_the_card(kind, args, kwargs, given, to_card):
            syncs[str(kind)] += 1
        if generator := kwargs.get("generator"):
            kwargs["generator"] = torch.Generator().manual_seed(generator.initial_seed())
        return self.run(operator, args, kwargs, to_card)

    def run(self, operator, args, kwargs, to_card):
        originals = {}

        def lent(tensor):
            view = on_host(tensor)
            originals[id(view)] = tensor, view
            return view

        def returned(result):
            if id(result) in originals:
                return originals[id(result)][0]
            if not to_card:
                return result
            new = torch.empty_like(result, device="cuda")  # It comes from torch's real caching allocator.
            on_host(new).copy_(result)
            return new

        placed = kwargs | ({"device": torch.device("cpu")} if kwargs.get("device") else {})
        args, kwargs = mapped(lent, (args, placed))
        with torch._C._DisableAutocast():
            return mapped(returned, ON_CPU.get(str(operator.overloadpacket), operator)(*args, **kwargs))


def recorded(work, pool):
    """Stand in for a CUDA graph: repeat the same operators on the same memory, without Python's decisions."""
    calls = []

    class Recorder(TorchDispatchMode):
        @classmethod
        def ignore_compile_internals(cls):
            return True

        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            output = operator(*args, **kwargs or {})
            if not (operator.is_view or operator.overloadpacket in NATIVE):
                calls.append((operator, args, kwargs or {}, output))
            return output

    def replay():
        with torch._C._DisableAutocast():
            for operator, args, kwargs, output in calls:
                for old, new in zip(*map(tensors_in, (output, operator(*args, **kwargs))), strict=True):
                    if old is not new and old.is_cuda:
                        on_host(old).copy_(on_host(new))

    before = syncs.total()
    with Recorder():
        work()
    if syncs.total() > before:
        raise RuntimeError("operation not permitted when stream is capturing")
    return replay


def require_one_device(operator, args, kwargs, given):
    kind = operator.overloadpacket
    may_mix = kwargs.get("device") or kind in CROSSING or (kind in INDEXING and args[0].is_cuda)
    strays = (tensor for tensor in given if tensor.is_cpu and tensor.ndim)
    if not may_mix and any(tensor.numel() or kind is not aten.cat for tensor in strays):
        raise RuntimeError(
            f"Expected all tensors to be on the same device, but found cuda and cpu in {operator}"
        )
    if (generator := kwargs.get("generator")) and generator.device.type != "cuda":
        raise RuntimeError(f"Expected a 'cuda' device type for generator in {operator}")


def waits_for_the_card(kind, args, kwargs, given, to_card):
    if kind in INDEXING:
        return any(index is not None and index.dtype is torch.bool for index in args[1])
    crosses = kind in CROSSING and not (to_card and all(tensor.is_cuda for tensor in given))
    return kind in SYNCING or (crosses and not (kwargs.get("non_blocking") or True in args[2:]))


def install(card=Card):
    """Put this thread on the card, and every thread that starts later."""
    usual = threading.Thread._bootstrap_inner

    def enter():
        torch._C._set_only_lift_cpu_tensors(
            True
        )  # torch.tensor(device=...) then goes through the dispatcher.
        torch.autograd.set_multithreading_enabled(False)
        return card()

    def bootstrap(thread):
        with enter():
            usual(thread)

    def new_bias(kind, *arguments):  # Under any mode, torch fails to make this subclass of Tensor.
        with _disable_current_modes():
            return torch.Tensor.__new__(kind)

    threading.Thread._bootstrap_inner = bootstrap
    CausalBias.__new__ = new_bias
    enter().__enter__()
