import math

import pytest

from fanout_apps.recall import embedding
from fanout_apps.recall.embedding import embed
from fanout_platform.errors import Unavailable
from fanout_platform.local import home


def test_an_endpoint_may_leave_out_the_index_0(endpoint):
    endpoint.omits_defaults = True

    vectors = embed(["one", "three"])

    for text, vector in zip(["one", "three"], vectors, strict=True):
        given = endpoint.vector("first", text)
        assert vector == pytest.approx([each / math.hypot(*given) for each in given])


# Every 144th value of the two unit vectors side by side, from Transformers 5.17 on PyTorch.
PUBLISHED = {
    "Why did the payment page go down?": (
        [0.0061, 0.0254, -0.0012, -0.0201, -0.0405, 0.0266, 0.0148, -0.0151]
    ),
    "Größe: 漢字 😀 in src/app.py": (
        [0.0577, -0.0531, -0.0245, -0.0501, 0.0537, -0.0003, 0.0012, -0.0212]
    ),
    # It is cut to 128 tokens, which is past the window of attention and the last range of biases.
    " ".join(f"Order {n} left the dock at noon." for n in range(40)): (
        [-0.0233, -0.0181, -0.0315, -0.0068, 0.0048, -0.0103, 0.0102, -0.0186]
    ),
}


@pytest.mark.timeout(600)  # the first use downloads the model
def test_the_default_model_gives_the_vectors_that_its_publishers_code_does():
    for vector, published in zip(embed(list(PUBLISHED)), PUBLISHED.values(), strict=True):
        assert vector[::144] == pytest.approx(published, abs=0.004)


def test_a_model_that_cannot_be_downloaded_is_named_and_is_not_taken_for_whole(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(home, "cache", lambda: tmp_path)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    for _ in range(2):
        with pytest.raises(Unavailable, match=r"all-mpnet.*cannot be loaded.*FANOUT_EMBEDDING_URL"):
            embedding._local_model.__wrapped__(embedding.DEFAULT)
    assert {each.suffix for each in (tmp_path / "models").iterdir()} <= {".draft", ".lock"}
