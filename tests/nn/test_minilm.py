import numpy as np
import pytest

import sot
from examples import minilm
from sot.testing import assert_same_as_python


def test_a_small_model_is_one_graph(backend):
    np.random.seed(0)
    model = minilm.MiniLM(vocabulary=50, positions=20, width=12, depth=1, heads=2, hidden=16).eval()
    ids = np.random.default_rng(0).integers(50, size=(3, 11))
    assert_same_as_python(model, ids, (np.arange(11) < [[11], [4], [7]]).astype(int), breaks=0, backend=backend)


@pytest.mark.network
def test_published_weights_match_the_published_onnx_model():
    for package in ("huggingface_hub", "tokenizers", "safetensors", "onnxruntime"):
        pytest.importorskip(package)
    model, tokenize, reference = minilm.load_model(), minilm.load_tokenizer(), minilm.load_reference()
    embed = sot.check_no_breakgraph(model)
    texts = ["Hi", *minilm.SENTENCES, "", " ".join(minilm.SENTENCES * 4)]
    batches = [tokenize([text]) for text in texts] + [tokenize(texts[:count]) for count in (2, 3, 9)]
    assert len({ids.shape[1] for ids, _ in batches}) >= 8
    for ids, mask in batches:
        np.testing.assert_allclose(embed(ids, mask), minilm.pool(reference(ids, mask), mask), rtol=0, atol=1e-4)
    info = embed.cache_info()
    assert info.traces <= 3
    assert (info.breaks, info.exits, info.fallbacks) == (0, 0, 0)
