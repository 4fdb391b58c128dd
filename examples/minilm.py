"""Sentence embeddings: all-MiniLM-L6-v2, built from `sot.nn` and given its published weights.

    pip install safetensors 'tokenizers>=1' huggingface_hub onnxruntime
    python examples/minilm.py

The first run downloads 180 MB from Hugging Face: the weights, and the published ONNX model to compare with.
"""

import json
import time
from pathlib import Path

import numpy as np

import sot
from sot import nn

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
ONNX_MODEL = "Xenova/all-MiniLM-L6-v2"
#: The length that the model was tuned for. Longer texts are cut.
MAX_TOKENS = 256

SENTENCES = [
    "The cat sleeps on the windowsill.",
    "A kitten is napping by the window.",
    "The central bank raised interest rates again, citing stubborn inflation.",
    "Borrowing became more expensive this month.",
    "Fold the egg whites gently into the batter, and bake it for twenty minutes.",
    "This cake recipe is easy.",
    "Heavy rain is expected along the coast tomorrow.",
    "Bring an umbrella.",
]


class Block(nn.Layer):
    def __init__(self, width, heads, hidden, eps):
        self.attention = nn.MultiHeadAttention(width, heads)
        self.attention_norm = nn.LayerNorm(width, eps)
        self.mlp = nn.Sequential(nn.Linear(width, hidden), nn.GELU(), nn.Linear(hidden, width))
        self.mlp_norm = nn.LayerNorm(width, eps)

    def forward(self, x, mask):
        x = self.attention_norm(x + self.attention(x, mask=mask))
        return self.mlp_norm(x + self.mlp(x))


class MiniLM(nn.Layer):
    """From token ids and their mask, both `(batch, length)`, to a unit vector for each sentence."""

    def __init__(self, vocabulary=30522, positions=512, width=384, depth=6, heads=12, hidden=1536, eps=1e-12):
        self.words = nn.Embedding(vocabulary, width)
        self.positions = nn.Embedding(positions, width)
        self.segments = nn.Embedding(2, width)
        self.norm = nn.LayerNorm(width, eps)
        self.blocks = nn.LayerList(Block(width, heads, hidden, eps) for _ in range(depth))

    def encode(self, ids, mask):
        """A vector for each token."""
        x = self.norm(self.words(ids) + self.segments.weight[0] + self.positions(np.arange(ids.shape[1])))
        for block in self.blocks:
            x = block(x, mask[:, None, None, :])
        return x

    def forward(self, ids, mask):
        return pool(self.encode(ids, mask), mask)


def pool(tokens, mask):
    """The mean of the real tokens, scaled to length 1."""
    total = (tokens * mask[:, :, None].astype(tokens.dtype)).sum(axis=1)
    return total / np.sqrt((total * total).sum(axis=1, keepdims=True))


#: Parts of the published names, and ours for them.
RENAMED = {
    "embeddings.word_embeddings": "words",
    "embeddings.position_embeddings": "positions",
    "embeddings.token_type_embeddings": "segments",
    "embeddings.LayerNorm": "norm",
    "encoder.layer": "blocks",
    "self.query": "q_proj",
    "self.key": "k_proj",
    "self.value": "v_proj",
    "attention.output.dense": "attention.out_proj",
    "attention.output.LayerNorm": "attention_norm",
    "intermediate.dense": "mlp.0",
    "output.dense": "mlp.2",
    "output.LayerNorm": "mlp_norm",
}


def load_model(name=MODEL):
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    config = json.loads(Path(hf_hub_download(name, "config.json")).read_text())
    sizes = "vocab_size max_position_embeddings hidden_size num_hidden_layers num_attention_heads intermediate_size"
    model = MiniLM(*(config[key] for key in sizes.split()), eps=config["layer_norm_eps"])
    state = {}
    for key, array in load_file(hf_hub_download(name, "model.safetensors")).items():
        if key.startswith("pooler.") or key.endswith("position_ids"):
            continue
        for theirs, ours in RENAMED.items():
            key = key.replace(theirs, ours)
        # The published matrices are (out, in).
        state[key] = array.T if key.startswith("blocks.") else array
    model.load_state_dict(state)
    return model.eval()


def load_tokenizer(name=MODEL):
    """A function from sentences to their ids and mask, padded to the longest."""
    from huggingface_hub import hf_hub_download
    from tokenizers import Padding, Tokenizer, Truncation

    tokenizer = Tokenizer.from_file(hf_hub_download(name, "tokenizer.json")).compile()

    def tokenize(sentences):
        encoded = tokenizer.encode_batch(sentences, padding=Padding(), truncation=Truncation(MAX_TOKENS))
        return np.array([e.ids for e in encoded], np.int64), np.array([e.attention_mask for e in encoded], np.int64)

    return tokenize


def load_reference(name=ONNX_MODEL):
    """`MiniLM.encode`, as onnxruntime computes it from the published ONNX model."""
    import onnxruntime
    from huggingface_hub import hf_hub_download

    session = onnxruntime.InferenceSession(hf_hub_download(name, "onnx/model.onnx"), providers=["CPUExecutionProvider"])

    def encode(ids, mask):
        return session.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)})[0]

    return encode


def milliseconds(function, *args, repeats=40):
    """The best of enough calls for the idle threads of the previous library to have gone to sleep."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function(*args)
        times.append(time.perf_counter() - start)
    return 1000 * min(times)


def main():
    model, tokenize, reference = load_model(), load_tokenizer(), load_reference()
    embed = sot.check_no_breakgraph(model)
    ids, mask = tokenize(SENTENCES)
    start = time.perf_counter()
    vectors = embed(ids, mask)
    print(f"The first call, which compiles, took {time.perf_counter() - start:.1f} s.\n")

    similarity = vectors @ vectors.T
    np.fill_diagonal(similarity, -1)
    for sentence, row in list(zip(SENTENCES, similarity))[::2]:
        print(f"{sentence}\n  {row.max():.2f}  {SENTENCES[row.argmax()]}")
    print(f"\nLargest difference from onnxruntime: {np.abs(vectors - pool(reference(ids, mask), mask)).max():.1e}")

    print(f"\n{ids.shape[0]} sentences of up to {ids.shape[1]} tokens:")
    for name, function in {"NumPy": model, "sot": embed, "onnxruntime": reference}.items():
        print(f"  {name:12}{milliseconds(function, ids, mask):7.1f} ms")


if __name__ == "__main__":
    main()
