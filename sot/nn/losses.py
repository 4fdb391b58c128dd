"""Losses, as functions and as layers. `reduction` is "mean", "sum" or "none"."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal, TypeAlias

import numpy as np

from sot import places
from sot.intrinsics.offsets import require_same
from sot.intrinsics.ragged import Ragged
from sot.nn.activations import log_softmax, softplus
from sot.nn.layer import Layer
from sot.nn.ties import Array

Reduction: TypeAlias = Literal["mean", "sum", "none"]


def _reduce(losses: Array, reduction: Reduction) -> Any:
    if reduction == "mean":
        return losses.mean()
    if reduction == "sum":
        return losses.sum()
    if reduction == "none":
        return losses
    raise ValueError(f"reduction must be 'mean', 'sum' or 'none', not {reduction!r}")


def _check_target(prediction: Array, target: Array) -> None:
    # Broadcasting (n, 1) against (n,) would compare every prediction with every target.
    if np.ndim(target) and np.shape(target) != np.shape(prediction):
        raise ValueError(f"the prediction has shape {np.shape(prediction)}, but the target {np.shape(target)}")


def mse_loss(prediction: Array, target: Array, reduction: Reduction = "mean") -> Any:
    _check_target(prediction, target)
    return _reduce(np.square(prediction - target), reduction)


def l1_loss(prediction: Array, target: Array, reduction: Reduction = "mean") -> Any:
    _check_target(prediction, target)
    return _reduce(np.abs(prediction - target), reduction)


def huber_loss(prediction: Array, target: Array, reduction: Reduction = "mean", delta: float = 1.0) -> Any:
    """Half the squared error up to `delta`, and linear beyond."""
    _check_target(prediction, target)
    error = np.abs(prediction - target)
    return _reduce(np.where(error < delta, 0.5 * error * error, delta * (error - 0.5 * delta)), reduction)


def binary_cross_entropy_with_logits(logits: Array, target: Array, reduction: Reduction = "mean") -> Any:
    """The cross-entropy between `sigmoid(logits)` and target probabilities."""
    _check_target(logits, target)
    return _reduce(softplus(logits) - logits * target, reduction)


def _by_token(loss: Callable[..., Any], scores: Ragged, labels: Any, reduction: Reduction) -> Any:
    if scores.values.ndim < 2:
        raise ValueError("the classes cannot lie along a ragged axis: index the log_softmax of each row instead")
    if isinstance(labels, Ragged):
        require_same(scores.lod, labels.lod)
        labels = labels.values
    losses = loss(scores.values, labels, reduction)
    return scores.with_values(losses) if reduction == "none" else losses


def nll_loss(log_probabilities: Array | Ragged, labels: Any, reduction: Reduction = "mean") -> Any:
    """Minus the log-probability of each label. Classes lie along the last axis, which `labels` lacks."""
    if isinstance(log_probabilities, Ragged):
        return _by_token(nll_loss, log_probabilities, labels, reduction)
    labels, shape = places.as_array(labels), log_probabilities.shape
    if labels.dtype.kind not in "iu":
        raise TypeError(f"labels must be integers, not {labels.dtype}")
    if labels.shape != shape[:-1]:
        raise ValueError(f"scores of shape {shape} need labels of shape {shape[:-1]}, not {labels.shape}")
    if ((labels < 0) | (labels >= shape[-1])).any():
        raise ValueError(f"labels must be from 0 to {shape[-1] - 1}, but go from {labels.min()} to {labels.max()}")
    return _reduce(-np.take_along_axis(log_probabilities, labels[..., None], -1)[..., 0], reduction)


def cross_entropy(logits: Array | Ragged, labels: Any, reduction: Reduction = "mean") -> Any:
    """Classes lie along the last axis. `labels` are integers, or probabilities in the shape of `logits`."""
    if isinstance(logits, Ragged):
        return _by_token(cross_entropy, logits, labels, reduction)
    labels = places.as_array(labels)
    if labels.dtype.kind == "f" and labels.shape == logits.shape:
        return _reduce(-(labels * log_softmax(logits)).sum(axis=-1), reduction)
    return nll_loss(log_softmax(logits), labels, reduction)


class _Loss(Layer):
    def __init__(self, reduction: Reduction = "mean") -> None:
        self.reduction = reduction


class MSELoss(_Loss):
    def forward(self, prediction: Array, target: Array) -> Any:
        return mse_loss(prediction, target, self.reduction)


class L1Loss(_Loss):
    def forward(self, prediction: Array, target: Array) -> Any:
        return l1_loss(prediction, target, self.reduction)


class HuberLoss(_Loss):
    def __init__(self, reduction: Reduction = "mean", delta: float = 1.0) -> None:
        self.reduction, self.delta = reduction, delta

    def forward(self, prediction: Array, target: Array) -> Any:
        return huber_loss(prediction, target, self.reduction, self.delta)


class BCEWithLogitsLoss(_Loss):
    def forward(self, logits: Array, target: Array) -> Any:
        return binary_cross_entropy_with_logits(logits, target, self.reduction)


class NLLLoss(_Loss):
    def forward(self, log_probabilities: Array, labels: Array) -> Any:
        return nll_loss(log_probabilities, labels, self.reduction)


class CrossEntropyLoss(_Loss):
    def forward(self, logits: Array, labels: Array) -> Any:
        return cross_entropy(logits, labels, self.reduction)
