"""Converts Fourier transforms and their windows."""

from __future__ import annotations

from xtir.importers.onnx.node import Node, Value, converts, shape
from xtir.script.ir_builder import relax as R

_COEFFICIENTS = {"HannWindow": (0.5, -0.5), "BlackmanWindow": (0.42, -0.5, 0.08)}


@converts("DFT")
def _dft(node: Node) -> Value:
    default_axis = 1 if node.opset < 20 else -2
    (length,) = node.extents(1, "dft_length") if node.has_input(1) else [None]
    (axis,) = node.constants(2, "axis") if node.has_input(2) else [node.attr("axis", default_axis)]
    return R.dft(node.x, length, axis, node.attr("inverse", 0), node.attr("onesided", 0))


@converts("STFT")
def _stft(node: Node) -> Value:
    """PyTorch's exporter leaves out the last axis of a real signal."""
    signal = R.expand_dims(node.x, -1) if node.x.ty.ndim == 2 else node.x
    window = node.optional(2)
    default_length = shape(signal)[1] if window is None else shape(window)[0]
    (length,) = node.extents(3, "frame_length") if node.has_input(3) else [default_length]
    (step,) = node.extents(1, "frame_step")
    return R.stft(signal, step, length, window, node.attr("onesided", 1))


def _coefficients(node: Node) -> tuple[float, ...]:
    if node.op_type in _COEFFICIENTS:
        return _COEFFICIENTS[node.op_type]
    if node.opset < 29:
        return 25 / 46, -21 / 46
    return node.attr("alpha", 0.54), -node.attr("beta", 0.46)


@converts("HammingWindow", *_COEFFICIENTS)
def _window(node: Node) -> Value:
    dtype = node.dtype("output_datatype", "float32")
    (size,) = node.extents(0, "size")
    return R.cosine_window(size, _coefficients(node), node.attr("periodic", 1), dtype)


@converts("MelWeightMatrix")
def _mel_weight_matrix(node: Node) -> Value:
    rate, lowest, highest = (R.reshape(node[number], []) for number in (2, 3, 4))
    (bands,) = node.extents(0, "num_mel_bins")
    (length,) = node.extents(1, "dft_length")
    dtype = node.dtype("output_datatype", "float32")
    return R.mel_weight_matrix(rate, lowest, highest, bands, length, dtype)
