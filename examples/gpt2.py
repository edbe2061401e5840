"""Generates text with DistilGPT2, whose matmuls and attention are Pallas TPU kernels.

    pip install huggingface-hub safetensors tokenizers
    smalti run --strict examples/gpt2.py "Once upon a time"

The first run downloads 350 MB of weights. The exit status is 1 if the logits of any step are not
those of the same model in NumPy.
"""

import argparse
import dataclasses
import functools
import json
import sys
import time
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from huggingface_hub import hf_hub_download
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
from safetensors.numpy import load_file
from tokenizers import Tokenizer

# At a TPU's default precision, which is bf16, rounding alone moves these logits by tenths, and
# would hide a small fault. So the kernels multiply in f32.
F32 = lax.Precision.HIGHEST
# Logits pass 128, where neighbouring f32 values are 1.5e-5 apart. This allows 100 such steps.
TOLERANCE = 1.5e-3

BLOCK = 128  # Tokens in a block of rows, queries or keys.
COLUMNS = 256  # Of a block of weights. Two of the largest, 3072 deep, take 6 MiB of VMEM.

Weights = dict[str, jax.Array]
Cache = list[tuple[jax.Array, jax.Array]]  # Each layer's keys and values: [heads, tokens, width].


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Model:
    outer: Weights
    layers: list[Weights]
    heads: int = dataclasses.field(metadata={"static": True})
    epsilon: float = dataclasses.field(metadata={"static": True})

    def norm(self, x: jax.Array, weights: Weights, name: str) -> jax.Array:
        centred = x - x.mean(-1, keepdims=True)
        scaled = centred * lax.rsqrt((centred * centred).mean(-1, keepdims=True) + self.epsilon)
        return scaled * weights[f"{name}.weight"] + weights[f"{name}.bias"]


def load(source: str) -> tuple[Model, Any]:
    """`source` is a folder, or the name of a model at huggingface.co."""

    def file(name: str) -> Path:
        return Path(source, name) if Path(source).is_dir() else Path(hf_hub_download(source, name))

    config = json.loads(file("config.json").read_text())
    tensors = load_file(file("model.safetensors"))
    tensors = {name.removeprefix("transformer."): array for name, array in tensors.items()}

    def take(prefix: str) -> Weights:
        names = [name for name in tensors if name.startswith(prefix)]
        return {n.removeprefix(prefix): jnp.asarray(tensors.pop(n), jnp.float32) for n in names}

    layers = [take(f"h.{index}.") for index in range(config["n_layer"])]
    outer = take("")
    # GPT-2 scores tokens with their own embeddings.
    outer["head.weight"] = outer["wte.weight"].T
    outer["head.bias"] = jnp.zeros(config["vocab_size"])
    model = Model(outer, layers, config["n_head"], config["layer_norm_epsilon"])
    tokenizer = Tokenizer.from_file(str(file("tokenizer.json")))
    # From tokenizers 1.0 on, only a compiled one can encode.
    return model, tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer


def matmul(x_ref: Any, w_ref: Any, bias_ref: Any, o_ref: Any, *, gelu: bool) -> None:
    y = jnp.dot(x_ref[...], w_ref[...], precision=F32) + bias_ref[...]
    o_ref[...] = jax.nn.gelu(y) if gelu else y


def linear(x: jax.Array, weights: Weights, name: str, gelu: bool = False) -> jax.Array:
    w, bias = weights[f"{name}.weight"], weights[f"{name}.bias"]
    (tokens, depth), width = x.shape, w.shape[1]
    rows = min(tokens, BLOCK)
    result: jax.Array = pl.pallas_call(
        functools.partial(matmul, gelu=gelu),
        jax.ShapeDtypeStruct((tokens, width), x.dtype),
        # Edge blocks overhang. What is undefined there stays in its own row or column.
        grid=(pl.cdiv(tokens, rows), pl.cdiv(width, COLUMNS)),
        in_specs=[
            pl.BlockSpec((rows, depth), lambda i, _: (i, 0)),
            pl.BlockSpec((depth, COLUMNS), lambda _, j: (0, j)),
            pl.BlockSpec((1, COLUMNS), lambda _, j: (0, j)),
        ],
        out_specs=pl.BlockSpec((rows, COLUMNS), lambda i, j: (i, j)),
        compiler_params=pltpu.CompilerParams(("parallel", "parallel")),
    )(x, w, bias[None])
    return result


def attention(
    start_ref: Any, q_ref: Any, k_ref: Any, v_ref: Any, o_ref: Any, peak: Any, total: Any
) -> None:
    """Adds one block of keys to a running softmax. `start_ref` has the first query's position."""
    rows, width = q_ref.shape
    first_query = start_ref[0] + pl.program_id(1) * rows
    first_key = pl.program_id(2) * BLOCK

    @pl.when(first_key == 0)
    def _() -> None:
        peak[...] = jnp.full_like(peak, -jnp.inf)
        total[...] = jnp.zeros_like(total)
        o_ref[...] = jnp.zeros_like(o_ref)

    @pl.when(first_key < first_query + rows)
    def _() -> None:
        scores = jnp.einsum("qd,kd->qk", q_ref[...], k_ref[...], precision=F32) * width**-0.5
        query = first_query + lax.broadcasted_iota(jnp.int32, scores.shape, 0)
        key = first_key + lax.broadcasted_iota(jnp.int32, scores.shape, 1)
        scores = jnp.where(key <= query, scores, -jnp.inf)
        # Every query sees key 0, so the peak is finite from the first block on.
        new_peak = jnp.maximum(peak[...], scores.max(1, keepdims=True))
        decay, shares = jnp.exp(peak[...] - new_peak), jnp.exp(scores - new_peak)
        peak[...] = new_peak
        total[...] = decay * total[...] + shares.sum(1, keepdims=True)
        o_ref[...] = decay * o_ref[...] + jnp.dot(shares, v_ref[...], precision=F32)

    @pl.when(pl.program_id(2) == pl.num_programs(2) - 1)
    def _() -> None:
        o_ref[...] /= total[...]


def attend(start: jax.Array, q: jax.Array, keys: jax.Array, values: jax.Array) -> jax.Array:
    heads, tokens, width = q.shape
    rows = min(tokens, BLOCK)
    queries = pl.BlockSpec((None, rows, width), lambda head, i, _, __: (head, i, 0))
    cached = pl.BlockSpec((None, BLOCK, width), lambda head, _, j, __: (head, j, 0))
    result: jax.Array = pl.pallas_call(
        attention,
        jax.ShapeDtypeStruct(q.shape, q.dtype),
        grid_spec=pltpu.PrefetchScalarGridSpec(
            num_scalar_prefetch=1,
            grid=(heads, pl.cdiv(tokens, rows), keys.shape[1] // BLOCK),
            in_specs=[queries, cached, cached],
            out_specs=queries,
            scratch_shapes=[pltpu.VMEM((rows, 1), jnp.float32)] * 2,
        ),
        compiler_params=pltpu.CompilerParams(("parallel", "parallel", "arbitrary")),
    )(start[None], q, keys, values)
    return result


@jax.jit  # So that all layers share one lowering of the kernels.
def run_layer(
    model: Model, layer: Weights, x: jax.Array, start: jax.Array, keys: jax.Array, values: jax.Array
) -> tuple[jax.Array, jax.Array, jax.Array]:
    qkv = linear(model.norm(x, layer, "ln_1"), layer, "attn.c_attn")
    q, k, v = qkv.reshape(len(x), 3, model.heads, -1).transpose(1, 2, 0, 3)
    keys = lax.dynamic_update_slice_in_dim(keys, k, start, axis=1)
    values = lax.dynamic_update_slice_in_dim(values, v, start, axis=1)
    mixed = attend(start, q, keys, values).swapaxes(0, 1).reshape(x.shape)
    x += linear(mixed, layer, "attn.c_proj")
    hidden = linear(model.norm(x, layer, "ln_2"), layer, "mlp.c_fc", gelu=True)
    return x + linear(hidden, layer, "mlp.c_proj"), keys, values


@jax.jit
def step(model: Model, tokens: jax.Array, start: jax.Array, cache: Cache) -> tuple[Any, Cache]:
    """Reads `tokens` at the positions from `start`, and gives the logits of the next token."""
    outer, new_cache = model.outer, []
    x = outer["wte.weight"][tokens] + outer["wpe.weight"][start + jnp.arange(len(tokens))]
    for layer, (keys, values) in zip(model.layers, cache, strict=True):
        x, keys, values = run_layer(model, layer, x, start, keys, values)
        new_cache.append((keys, values))
    return linear(model.norm(x[-1:], outer, "ln_f"), outer, "head")[0], new_cache


def generate(model: Model, prompt: list[int], count: int) -> tuple[list[int], np.ndarray]:
    """The prompt with `count` more tokens, each the likeliest, and the logits that chose them."""
    room = pl.cdiv(len(prompt) + count, BLOCK) * BLOCK
    # Zeros, since a masked value is still multiplied by its share of 0.
    empty = jnp.zeros((model.heads, room, model.outer["wte.weight"].shape[1] // model.heads))
    cache = [(empty, empty)] * len(model.layers)
    tokens, start, rows = list(prompt), 0, []
    for _ in range(count):
        logits, cache = step(model, np.array(tokens[start:]), np.int32(start), cache)
        rows.append(np.asarray(logits))
        start = len(tokens)
        tokens.append(int(rows[-1].argmax()))
    return tokens, np.stack(rows)


def reference(model: Model, tokens: np.ndarray, last: int) -> np.ndarray:
    """The logits after each of the `last` tokens, in one pass with no kernels and no cache.

    In NumPy's float64, since Smalti also computes the dots and transcendentals of plain JAX.
    """
    host = jax.device_get(model)

    def dense(x: Any, weights: Any, name: str) -> Any:
        return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def norm(x: Any, weights: Any, name: str) -> Any:
        scaled = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + host.epsilon)
        return scaled * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    outer, length = host.outer, len(tokens)
    x = outer["wte.weight"][tokens].astype(np.float64) + outer["wpe.weight"][:length]
    for layer in host.layers:
        qkv = dense(norm(x, layer, "ln_1"), layer, "attn.c_attn")
        q, k, v = qkv.reshape(length, 3, host.heads, -1).transpose(1, 2, 0, 3)
        scores = q @ k.swapaxes(1, 2) / np.sqrt(q.shape[-1])
        scores = np.where(np.tri(length, dtype=bool), scores, -np.inf)
        shares = np.exp(scores - scores.max(-1, keepdims=True))
        mixed = shares @ v / shares.sum(-1, keepdims=True)
        x += dense(mixed.swapaxes(0, 1).reshape(x.shape), layer, "attn.c_proj")
        y = dense(norm(x, layer, "ln_2"), layer, "mlp.c_fc")
        gelu = y / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (y + 0.044715 * y * y * y)))
        x += dense(gelu, layer, "mlp.c_proj")
    return np.asarray(dense(norm(x[-last:], outer, "ln_f"), outer, "head"))


def main() -> int:
    parser = argparse.ArgumentParser(description="Generates text with Pallas TPU kernels.")
    parser.add_argument("prompt", nargs="?", default="The capital of France is")
    parser.add_argument("--tokens", type=int, default=16, help="how many to add (default: 16)")
    parser.add_argument(
        "--model",
        default="distilbert/distilgpt2",
        help="a GPT-2's name at huggingface.co, or a folder with its config.json, "
        "model.safetensors and tokenizer.json (default: %(default)s)",
    )
    args = parser.parse_args()
    if args.tokens < 1 or not args.prompt:
        parser.error("give a prompt, and ask for at least one token")
    try:
        model, tokenizer = load(args.model)
    except (OSError, ValueError) as problem:
        parser.error(f"cannot load {args.model}: {problem}")
    prompt, positions = tokenizer.encode(args.prompt).ids, len(model.outer["wpe.weight"])
    if len(prompt) + args.tokens > positions:
        parser.error(f"{len(prompt)} + {args.tokens} tokens exceed the model's {positions}")

    began = time.perf_counter()
    tokens, logits = generate(model, prompt, args.tokens)
    print(tokenizer.decode(tokens))
    seconds = time.perf_counter() - began
    print(f"{args.tokens} tokens in {seconds:.1f} s on {jax.devices()[0].device_kind}")

    error = np.abs(logits - reference(model, np.array(tokens[:-1]), args.tokens)).max()
    agrees = error <= TOLERANCE
    print(f"largest logit error against NumPy: {error:.1e} ({'ok' if agrees else 'MISMATCH'})")
    return 0 if agrees else 1


if __name__ == "__main__":
    sys.exit(main())
