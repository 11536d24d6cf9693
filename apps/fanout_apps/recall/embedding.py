"""Text to unit vectors, by a local model or an OpenAI-compatible endpoint, loaded on first use."""

import math
import threading
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from django.conf import settings

from fanout_platform.data.summaries import clip
from fanout_platform.errors import FanoutError, Unavailable
from fanout_platform.local import home
from fanout_platform.observability.masking import mask

if TYPE_CHECKING:
    import httpx2
    from fastembed import TextEmbedding

    from fanout_apps.recall.default_model import DefaultModel

Vector = list[float]

DEFAULT = "all-mpnet-base-v2+granite-embedding-small-english-r2"
FORMER_DEFAULT = "Xenova/all-MiniLM-L6-v2"  # that of 0.1.0
UNRELATED = {DEFAULT: 0.39}  # the mean cosine of unrelated texts, where it is not 0
TEXTS_PER_CALL = 32
ENDPOINT_SECONDS = 30

_loading = threading.Lock()


def current_model() -> str:
    # No endpoint serves the default, and one that ignores the name has its vectors under the other.
    unnamed = FORMER_DEFAULT if settings.FANOUT_EMBEDDING_URL else DEFAULT
    return settings.FANOUT_EMBEDDING_MODEL or unnamed


def embed(texts: Sequence[str], model: str | None = None) -> list[Vector]:
    """One vector for each text, in order. Only a local model can be other than the current one."""
    local = partial(_run_model, model or current_model())
    ask = _ask_endpoint if settings.FANOUT_EMBEDDING_URL else local
    # A call costs as much as if every text were as long as its longest.
    by_length = sorted(texts, key=len)
    vectors: dict[str, Vector] = {}
    for start in range(0, len(texts), TEXTS_PER_CALL):
        some = by_length[start : start + TEXTS_PER_CALL]
        vectors.update(zip(some, ask(some), strict=True))
    return [vectors[text] for text in texts]


def _run_model(name: str, texts: list[str]) -> list[Vector]:
    with _loading:
        model = _local_model(name)
    return [_unit(vector.tolist()) for vector in model.embed(texts)]


@cache
def _local_model(name: str) -> "DefaultModel | TextEmbedding":
    try:
        return _load(name, home.cache() / "models")
    except Exception as error:
        raise Unavailable(
            "embedder_unavailable",
            f"The embedding model {name} cannot be loaded: {clip(mask(str(error)))} Check "
            "FANOUT_EMBEDDING_MODEL and the way to Hugging Face, or set FANOUT_EMBEDDING_URL.",
        ) from error


def _load(name: str, downloads: Path) -> "DefaultModel | TextEmbedding":
    if name == DEFAULT:
        from fanout_apps.recall.default_model import DefaultModel

        return DefaultModel(downloads)
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    known = {each["model"].lower() for each in TextEmbedding.list_supported_models()}
    if name.lower() not in known:  # its own output gives the dimensions
        TextEmbedding.add_custom_model(name, PoolingType.MEAN, True, ModelSource(hf=name), dim=0)
    folder = name if Path(name).is_absolute() else None
    return TextEmbedding(name, str(downloads), 1, specific_model_path=folder)


def _ask_endpoint(texts: list[str]) -> list[Vector]:
    try:
        return _post(texts)
    except Unavailable as error:
        if error.retry_after:
            raise
        _post(["hello"])  # if this works, the endpoint is up and the texts were at fault
        raise FanoutError("embedding_refused", error.detail, 502) from error


def _post(texts: list[str]) -> list[Vector]:
    import httpx2

    url, key = str(settings.FANOUT_EMBEDDING_URL), settings.FANOUT_EMBEDDING_API_KEY
    try:
        response = _http().post(
            f"{url.rstrip('/')}/embeddings",
            headers={"Authorization": f"Bearer {key}"} if key else {},
            json={"model": current_model(), "input": texts},
        )
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        raise _endpoint_failed(f"cannot be reached ({type(error).__name__})", busy=True) from error
    if not response.is_success:  # its body is not passed on, since it may quote the key
        cause = f"answered {response.status_code} {response.reason_phrase}"
        raise _endpoint_failed(cause, busy=response.status_code in (429, 503))
    try:
        # Gemini leaves out an index of 0, and some servers give none and keep the order.
        items = sorted(response.json()["data"], key=lambda item: item.get("index") or 0)
        return [_unit(item["embedding"]) for item, _ in zip(items, texts, strict=True)]
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise _endpoint_failed("did not answer with one vector for each text") from error


@cache
def _http() -> "httpx2.Client":
    import httpx2

    return httpx2.Client(timeout=ENDPOINT_SECONDS)


def _endpoint_failed(cause: str, *, busy: bool = False) -> Unavailable:
    error = Unavailable(
        "embedder_unavailable",
        f"The embedding endpoint {cause}. Check FANOUT_EMBEDDING_URL, FANOUT_EMBEDDING_MODEL and "
        "FANOUT_EMBEDDING_API_KEY.",
    )
    error.retry_after = 1 if busy else None
    return error


def _unit(vector: Vector) -> Vector:
    if not 0 < (length := math.hypot(*vector)) < math.inf:
        raise ValueError("The vector has no direction.")
    return [value / length for value in vector]
