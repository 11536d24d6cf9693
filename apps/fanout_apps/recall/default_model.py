"""The default model: two networks that err in different ways, with their vectors side by side.

The cosine of two such vectors is the mean of the two networks' cosines.
"""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from tokenizers import Tokenizer, Truncation

from fanout_platform.local import home

MOST_TOKENS = 128
FORMAT = 1  # raise it when networks.py changes, so that cached graphs are built again


class Source(NamedTuple):
    network: str
    repository: str
    revision: str  # stored vectors must stay comparable, whatever the publisher does next


SOURCES = (
    Source(
        "mpnet",
        "sentence-transformers/all-mpnet-base-v2",
        "e8c3b32edf5434bc2275fc9bab85f82640a19130",
    ),
    Source(
        "granite",
        "ibm-granite/granite-embedding-small-english-r2",
        "2ab6fa8ea2d674564defd37171ae19079b864b33",
    ),
)


class Encoder:
    def __init__(self, folder: Path) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(
            folder / "model.onnx", options, ["CPUExecutionProvider"]
        )
        self._tokenizer = Tokenizer.from_file(folder / "tokenizer.json").compile()

    def encode(self, text: str) -> NDArray[np.float32]:
        encoded = self._tokenizer.encode(text, padding=None, truncation=Truncation(MOST_TOKENS))
        tokens = np.array([encoded.ids], np.int64)
        given = {"tokens": tokens, "positions": np.arange(tokens.size)[None]}
        return np.asarray(self._session.run(None, given)[0])


class DefaultModel:
    def __init__(self, cache: Path) -> None:
        self._encoders = [Encoder(_installed(source, cache)) for source in SOURCES]

    def embed(self, texts: list[str]) -> Iterator[NDArray[np.float32]]:
        # One network at a time, since its weights then stay in the processor's cache.
        halves = [[encoder.encode(text) for text in texts] for encoder in self._encoders]
        return map(np.concatenate, zip(*halves, strict=True))


def _installed(source: Source, cache: Path) -> Path:
    """The folder of its graph and tokenizer, which appears whole or not at all."""
    folder = cache / f"{source.network}-{source.revision[:8]}-{FORMAT}"
    if not folder.exists():
        cache.mkdir(parents=True, exist_ok=True)
        with home.file_lock(folder.with_suffix(".lock")):
            if not folder.exists():
                _build(source, draft := folder.with_suffix(".draft"))
                draft.rename(folder)
    return folder


def _build(source: Source, folder: Path) -> None:
    from huggingface_hub import hf_hub_download

    from fanout_apps.recall import networks

    downloads = folder / "downloads"
    weights, tokenizer = (
        hf_hub_download(source.repository, name, revision=source.revision, local_dir=downloads)
        for name in ("model.safetensors", "tokenizer.json")
    )
    networks.convert(source.network, Path(weights), folder / "model.onnx")
    shutil.copy(tokenizer, folder)
    for name in ("model.onnx", "tokenizer.json"):
        with (folder / name).open("rb") as file:
            os.fsync(file)
    shutil.rmtree(downloads)
