"""CPU versions of the operators that exist only on a GPU, or that take more there."""

import numpy as np
import torch
import triton
from torch.nn.functional import scaled_dot_product_attention
from triton.language.extra import libdevice
from triton.runtime.interpreter import InterpreterBuilder

aten = torch.ops.aten


def nothing():
    return torch.zeros((), dtype=torch.long)


def causal_options(query, key, is_causal):
    """On a GPU a short query is the end of its sequence. The CPU's kernel would take it for the start."""
    queries, keys = query.size(2), key.size(2)
    if not is_causal or queries == keys:
        return {"is_causal": is_causal}
    future = torch.full((queries, keys), -torch.inf, dtype=query.dtype).triu(keys - queries + 1)
    return {"is_causal": False, "attn_mask": future}


def attention(query, key, value, **options):
    return aten._scaled_dot_product_flash_attention_for_cpu(query, key, value, 0.0, **options)


def attention_backward(*tensors, **options):
    return aten._scaled_dot_product_flash_attention_for_cpu_backward(*tensors, 0.0, **options)


def flash(query, key, value, dropout=0.0, is_causal=False, debugs=False, *, scale=None):
    found = attention(query, key, value, scale=scale, **causal_options(query, key, is_causal))
    return *found, None, None, query.size(2), key.size(2), nothing(), nothing(), nothing()


def flash_backward(gradient, query, key, value, output, sums, *others, scale=None):
    options = causal_options(query, key, is_causal=others[5])
    return attention_backward(gradient, query, key, value, output, sums, scale=scale, **options)


def efficient(query, key, value, mask, keeps_sums, dropout=0.0, is_causal=False, *, scale=None):
    return (
        *attention(query, key, value, is_causal=is_causal, attn_mask=mask, scale=scale),
        nothing(),
        nothing(),
    )


def efficient_backward(gradient, query, key, value, mask, output, sums, *others, scale=None):
    options = {"is_causal": bool(others[4:] and others[4]), "attn_mask": mask, "scale": scale}
    return *attention_backward(gradient, query, key, value, output, sums, **options), None


def efficient_from_the_end(query, key, value, *others, scale=None):
    """Torch calls this for `causal_lower_right`, with tokens before heads."""
    query, key, value = (tensor.transpose(1, 2) for tensor in (query, key, value))
    output, sums = attention(query, key, value, scale=scale, **causal_options(query, key, True))
    return output.transpose(1, 2), sums, nothing(), nothing(), query.size(2), key.size(2)


def efficient_from_the_end_backward(gradient, query, key, value, mask, output, *others, scale=None):
    tensors = [tensor.transpose(1, 2) for tensor in (gradient, query, key, value, output)]
    found = attention_backward(*tensors, others[4], scale=scale, **causal_options(*tensors[1:3], True))
    return *(tensor.transpose(1, 2) for tensor in found), None


def paged(*args, **kwargs):
    """`varlen_attn` of one token a row, as torch documents it, and with the checks that torch makes."""
    given = named(torch.ops.torch_attn._varlen_attn.default, args, kwargs)
    query, table, lengths = given["query"], given["block_table"], given["seqused_k"]
    assert table.dtype == lengths.dtype == given["cu_seq_q"].dtype == given["cu_seq_k"].dtype == torch.int32
    assert query.dtype == given["key"].dtype != torch.float32
    assert given["key"].size(1) % 256 == 0 and given["max_q"] == 1 and given["max_k"] >= lengths.max()
    window, rows = given["window_size"][0], []
    for row, length in enumerate(lengths.tolist()):
        first = 0 if window < 0 else max(length - 1 - window, 0)
        seen = (
            given[name][table[row]].flatten(0, 1)[first:length].transpose(0, 1) for name in ("key", "value")
        )
        options = {"scale": given["scale"], "enable_gqa": given["enable_gqa"]}
        rows.append(scaled_dot_product_attention(query[row, :, None], *seen, **options)[:, 0])
    return torch.stack(rows), torch.zeros(query.size(1), len(query)), torch.zeros(2, dtype=torch.long)


def named(operator, args, kwargs):
    arguments = operator._schema.arguments
    defaults = {argument.name: argument.default_value for argument in arguments}
    return defaults | dict(zip(defaults, args, strict=False)) | kwargs


def widening(operator):
    return lambda tensor, dimension, widens: operator(tensor.float() if widens else tensor, dimension, False)


def narrowing(operator):
    return lambda gradient, output, dimension, dtype: operator(gradient, output, dimension, output.dtype).to(
        dtype
    )


def product(operator):
    """Only a GPU multiplies halves into fp32."""

    def run(*args, out_dtype=None, **kwargs):
        if isinstance(args[-1], torch.dtype):
            *args, out_dtype = args
        return operator(*(tensor.to(out_dtype or tensor.dtype) for tensor in args), **kwargs)

    return run


def mend_triton_interpreter():
    """It lacks CUDA's library of functions, and takes a comparison of two scalars for a float."""
    libdevice.expm1 = lambda x: triton.language.exp(x) - 1
    libdevice.log1p = lambda x: triton.language.log(1 + x)

    def both(left, right):
        has_float = "f" in (left.dtype.kind, right.dtype.kind)
        return (np.logical_and if has_float else np.bitwise_and)(left, right)

    InterpreterBuilder.create_and = lambda builder, left, right: builder.binary_op(left, right, both)


ON_CPU = {
    "aten._scaled_dot_product_flash_attention": flash,
    "aten._scaled_dot_product_flash_attention_backward": flash_backward,
    "aten._scaled_dot_product_efficient_attention": efficient,
    "aten._scaled_dot_product_efficient_attention_backward": efficient_backward,
    "aten._efficient_attention_forward": efficient_from_the_end,
    "aten._efficient_attention_backward": efficient_from_the_end_backward,
    "torch_attn._varlen_attn": paged,
    "aten.histc": lambda tensor, *args: aten.histc(tensor.double(), *args).to(tensor.dtype),
    "aten._softmax": widening(aten._softmax),
    "aten._log_softmax": widening(aten._log_softmax),
    "aten._softmax_backward_data": narrowing(aten._softmax_backward_data),
    "aten._log_softmax_backward_data": narrowing(aten._log_softmax_backward_data),
    "aten.mm": product(torch.mm),
    "aten.addmm": product(torch.addmm),
}
