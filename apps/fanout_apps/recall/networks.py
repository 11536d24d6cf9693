"""The default model's two networks as ONNX graphs, built from their publishers' weights.

Running the weights as they are would take PyTorch, which is gigabytes. A graph reads one text, so
nothing is padded or masked, and a vector never depends on the texts beside it.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper
from safetensors import safe_open

Value = str  # the name of a tensor in a graph
Array = NDArray[Any]

HEADS, LAYERS, POSITIONS = 12, 12, 512
DISTANCES = np.arange(-POSITIONS, POSITIONS)  # from one token to another that it attends to
BLOCK = 64  # so many weights share a scale
OPSETS = [helper.make_opsetid("", 23), helper.make_opsetid("com.microsoft", 1)]


class Graph:
    """Takes `tokens` and their `positions`, both of the shape (1, length)."""

    def __init__(self, weights: Path) -> None:
        self._weights: Any = safe_open(weights, "numpy")
        self.model = helper.make_model_gen_version(
            helper.make_graph([], "encoder", [], []), opset_imports=OPSETS[:1]
        )
        self.model.opset_import.append(OPSETS[1])
        for name in ("tokens", "positions"):
            given = helper.make_tensor_value_info(name, TensorProto.INT64, [1, "length"])
            self.model.graph.input.append(given)

    def weight(self, name: str) -> Array:
        return np.asarray(self._weights.get_tensor(name), np.float32)

    def op(self, kind: str, *inputs: Value | Array, **attributes: Any) -> Value:
        names = [each if isinstance(each, Value) else self._constant(each) for each in inputs]
        output = f"{kind}{len(self.model.graph.node)}"
        self.model.graph.node.append(helper.make_node(kind, names, [output], **attributes))
        return output

    def look_up(self, table: Array, rows: Value) -> Value:
        found = self.op("Gather", table.astype(np.float16), rows)
        return self.op("Cast", found, to=TensorProto.FLOAT)

    def by_distance(self, table: Array) -> Value:
        """For each pair of tokens, the entry of a table whose last axis follows DISTANCES."""
        distances = self.op("Sub", "positions", self.op("Transpose", "positions"))
        places = self.op("Add", distances, np.array(POSITIONS))
        return self.op("Gather", table.astype(np.float32), places, axis=-1)

    def linear(self, x: Value, matrix: Array, *bias: Array) -> Value:
        """In 8 bits, which is faster and a quarter of the size."""
        outputs, inputs = matrix.shape
        blocks = matrix.reshape(outputs, -1, BLOCK)
        scales = np.abs(blocks).max(axis=-1, initial=1e-12) / 127
        levels = (np.rint(blocks / scales[..., None]) + 128).astype(np.uint8)
        layout = {"K": inputs, "N": outputs, "bits": 8, "block_size": BLOCK, "accuracy_level": 4}
        product = self.op("MatMulNBits", x, levels, scales, domain="com.microsoft", **layout)
        return self.op("Add", product, *bias) if bias else product

    def attend(self, query: Value, key: Value, value: Value, *bias: Value) -> Value:
        return self.op("Attention", query, key, value, *bias, q_num_heads=HEADS, kv_num_heads=HEADS)

    def _constant(self, array: Array) -> Value:
        name = f"constant{len(self.model.graph.initializer)}"
        self.model.graph.initializer.append(numpy_helper.from_array(array, name))
        return name


def mpnet(graph: Graph) -> Value:
    """all-mpnet-base-v2, whose vector is the mean of its tokens'."""

    def learned(name: str) -> tuple[Array, Array]:
        return graph.weight(f"{name}.weight"), graph.weight(f"{name}.bias")

    def normed_sum(a: Value, b: Value, name: str) -> Value:
        return graph.op("LayerNormalization", graph.op("Add", a, b), *learned(f"{name}.LayerNorm"))

    # Each direction has 16 biases: one for each distance below 8, and 8 for ever wider ranges.
    apart = np.abs(DISTANCES)
    far = np.minimum(2 + (2 * np.log2(np.maximum(apart, 1))).astype(int), 15)
    buckets = np.where(apart < 8, apart, far) + 16 * (DISTANCES > 0)
    biases = graph.weight("encoder.relative_attention_bias.weight")
    bias = graph.by_distance(biases[buckets].T[None])

    words = graph.look_up(graph.weight("embeddings.word_embeddings.weight"), "tokens")
    places = graph.weight("embeddings.position_embeddings.weight")[2:]  # it counts from 2
    x = normed_sum(words, graph.look_up(places, "positions"), "embeddings")
    for number in range(LAYERS):
        layer = f"encoder.layer.{number}"
        q, k, v = (graph.linear(x, *learned(f"{layer}.attention.attn.{part}")) for part in "qkv")
        seen = graph.linear(graph.attend(q, k, v, bias), *learned(f"{layer}.attention.attn.o"))
        x = normed_sum(x, seen, f"{layer}.attention")
        wide = graph.op("Gelu", graph.linear(x, *learned(f"{layer}.intermediate.dense")))
        x = normed_sum(x, graph.linear(wide, *learned(f"{layer}.output.dense")), f"{layer}.output")
    return graph.op("ReduceMean", x, np.array([0, 1]), keepdims=0)


def granite(graph: Graph) -> Value:
    """granite-embedding-small-english-r2, a ModernBERT whose vector is its first token's."""

    def normed(x: Value, name: str) -> Value:
        return graph.op("LayerNormalization", x, graph.weight(f"{name}.weight"))

    def linears(x: Value, name: str, count: int = 1) -> list[Value]:
        return [graph.linear(x, part) for part in np.split(graph.weight(f"{name}.weight"), count)]

    def rotated(x: Value, base: int) -> Value:
        angles = np.outer(np.arange(POSITIONS), base ** -(np.arange(16) / 16))  # half of a head
        turns = np.cos(angles).astype(np.float32), np.sin(angles).astype(np.float32)
        return graph.op("RotaryEmbedding", x, *turns, "positions", num_heads=HEADS)

    nearby = graph.by_distance(np.where(np.abs(DISTANCES) <= 64, 0, -1e9))
    words = graph.look_up(graph.weight("embeddings.tok_embeddings.weight"), "tokens")
    x = normed(words, "embeddings.norm")
    for number in range(LAYERS):
        layer = f"layers.{number}"
        base, mask = (10_000, [nearby]) if number % 3 else (80_000, [])  # every third sees all
        given = normed(x, f"{layer}.attn_norm") if number else x
        q, k, v = linears(given, f"{layer}.attn.Wqkv", 3)
        seen = graph.attend(rotated(q, base), rotated(k, base), v, *mask)
        x = graph.op("Add", x, *linears(seen, f"{layer}.attn.Wo"))
        wide, gate = linears(normed(x, f"{layer}.mlp_norm"), f"{layer}.mlp.Wi", 2)
        gated = graph.op("Mul", graph.op("Gelu", wide), gate)
        x = graph.op("Add", x, *linears(gated, f"{layer}.mlp.Wo"))
    return graph.op("GatherND", normed(x, "final_norm"), np.array([0, 0]))


NETWORKS: dict[str, Callable[[Graph], Value]] = {"mpnet": mpnet, "granite": granite}


def convert(network: str, weights: Path, target: Path) -> None:
    graph = Graph(weights)
    vector = graph.op("LpNormalization", NETWORKS[network](graph))
    graph.model.graph.output.append(helper.make_tensor_value_info(vector, TensorProto.FLOAT, None))
    onnx.save(graph.model, target)
