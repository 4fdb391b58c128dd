"""Trains a small network on scikit-learn's handwritten digits. A whole step, update included, is one graph.

pip install scikit-learn
python examples/digits.py
"""

import time

import numpy as np
from sklearn.datasets import load_digits

import sot
from sot import nn

BATCH, HIDDEN, RATE, MOMENTUM = 64, 64, 0.05, 0.9


def load():
    """Images and labels to train on, and a quarter of them held out."""
    digits = load_digits()
    order = np.random.default_rng(0).permutation(len(digits.target))
    images, labels, cut = (digits.data[order] / 16).astype(np.float32), digits.target[order], len(order) // 4
    return (images[cut:], labels[cut:]), (images[:cut], labels[:cut])


def new_model():
    init = nn.initializer.KaimingUniform(seed=0)
    return nn.Sequential(nn.Linear(64, HIDDEN, weight_init=init), nn.ReLU(), nn.Linear(HIDDEN, 10, weight_init=init))


def at_rest(model):
    return {name: np.zeros_like(parameter) for name, parameter in model.named_parameters()}


def loss(model, images, labels):
    return nn.cross_entropy(model(images), labels)


@sot.check_no_breakgraph
def step(model, velocities, images, labels):
    """Gradient descent with momentum, in place."""
    value, gradients = sot.value_and_grad(loss)(model, images, labels)
    for name, parameter in model.named_parameters():
        velocity = velocities[name]
        velocity *= MOMENTUM
        velocity += gradients[name]
        parameter -= RATE * velocity
    return value


def train(model, images, labels, epochs=30):
    velocities, rng = at_rest(model), np.random.default_rng(0)
    for _ in range(epochs):
        order = rng.permutation(len(labels))
        for rows in order[: len(order) // BATCH * BATCH].reshape(-1, BATCH):
            step(model, velocities, images[rows], labels[rows])


def accuracy(model, images, labels):
    return np.mean(model(images).argmax(axis=1) == labels)


if __name__ == "__main__":
    training, held_out = load()
    model, start = new_model(), time.perf_counter()
    train(model, *training)
    print(f"{time.perf_counter() - start:.2f} s of training, compilation included: {step.cache_info()}")
    print(f"accuracy on {len(held_out[1])} held-out images: {accuracy(model, *held_out):.1%}")
