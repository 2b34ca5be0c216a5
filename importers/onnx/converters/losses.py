"""Converts the loss functions."""

from __future__ import annotations

from xtir.importers.onnx.node import Node, Value, converts
from xtir.script.ir_builder import relax as R


def _loss(node: Node, log_probabilities: Value) -> Value:
    reduction = node.attr("reduction", "mean")
    return R.nn.nll_loss(
        log_probabilities, node[1], node.optional(2), reduction, node.attr("ignore_index", None)
    )


@converts("NegativeLogLikelihoodLoss")
def _negative_log_likelihood(node: Node) -> Value:
    return _loss(node, node.x)


@converts("SoftmaxCrossEntropyLoss")
def _cross_entropy(node: Node) -> list[Value]:
    log_probabilities = R.nn.log_softmax(node.x, 1)
    return [_loss(node, log_probabilities), log_probabilities]
