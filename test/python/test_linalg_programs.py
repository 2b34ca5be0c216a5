"""Whole functions of upstream's dialects keep their meaning: tensors, loops, views, globals and calls."""

from functools import partial

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import xtir
from xtir.dialects.core.parsing import default_context
from xtir.passes.upstream.convert_linalg_to_stir import ConvertLinalgToSTir

CONSTANTS = "".join(f"%c{n} = arith.constant {n} : index\n" for n in (0, 1, 2, 3, 4, 8))


def converted(text):
    module = xtir.ir.parse_mlir(text.replace("CONSTANTS", CONSTANTS).replace("T4", "tensor<4xf32>"))
    ConvertLinalgToSTir().apply(default_context(), module)
    module.verify()
    return xtir.IRModule.from_op(module)


def draw(*shape, dtype="float32"):
    return np.random.default_rng(sum(shape)).integers(-9, 9, shape).astype(dtype)


def check(text, inputs, results, after=None):
    """`after` is what the inputs hold in the end, if they change."""
    mod = converted(text)
    for run in (partial(xtir.execute, mod["main"]), xtir.compile(mod, schedule="default")["main"]):
        given = [np.copy(item) if isinstance(item, np.ndarray) else item for item in inputs]
        found = [np.full_like(result, 77) for result in results]
        run(*given, *found)
        for one, other in zip([*given, *found], [*(after or inputs), *results], strict=True):
            np.testing.assert_array_equal(one, other)
    return mod


def test_a_tiled_product_on_tensors_with_a_ragged_edge():
    text = """
    func.func @main(%a: tensor<?x8xi8>, %b: tensor<8x4xi8>, %c: tensor<?x4xi32>) -> tensor<?x4xi32> {
      CONSTANTS
      %n = tensor.dim %a, %c0 : tensor<?x8xi8>
      %r = scf.for %i = %c0 to %n step %c3 iter_args(%acc = %c) -> (tensor<?x4xi32>) {
        %left = arith.subi %n, %i : index
        %m = arith.minsi %left, %c3 : index
        %x = tensor.extract_slice %a[%i, 0] [%m, 8] [1, 1] : tensor<?x8xi8> to tensor<?x8xi8>
        %y = tensor.extract_slice %acc[%i, 0] [%m, 4] [1, 1] : tensor<?x4xi32> to tensor<?x4xi32>
        %z = linalg.matmul ins(%x, %b : tensor<?x8xi8>, tensor<8x4xi8>) outs(%y : tensor<?x4xi32>) -> tensor<?x4xi32>
        %next = tensor.insert_slice %z into %acc[%i, 0] [%m, 4] [1, 1] : tensor<?x4xi32> into tensor<?x4xi32>
        scf.yield %next : tensor<?x4xi32>
      }
      func.return %r : tensor<?x4xi32>
    }"""
    a, b, c = draw(7, 8, dtype="int8") * 14, draw(8, 4, dtype="int8"), draw(7, 4, dtype="int32")
    mod = check(text, [a, b, c], [c + a.astype("int32") @ b])
    assert mod.script().count("alloc_buffer") == 1


def test_a_tensor_keeps_its_value_while_a_slice_of_it_is_in_use():
    text = """
    func.func @main(%a: T4, %x: f32) -> (T4, tensor<2xf32>, T4, T4) {
      CONSTANTS
      %twice = linalg.add ins(%a, %a : T4, T4) outs(%a : T4) -> T4
      %odd = tensor.extract_slice %twice[1] [2] [2] : T4 to tensor<2xf32>
      %new = tensor.insert %x into %twice[%c1] : T4
      func.return %new, %odd, %new, %a : T4, tensor<2xf32>, T4, T4
    }"""
    a = draw(4)
    new = np.where(np.arange(4) == 1, np.float32(0.5), 2 * a)
    check(text, [a, 0.5], [new, 2 * a[1::2], new, a])


def test_a_loop_swaps_what_it_carries_and_a_branch_gives_values():
    text = """
    func.func @main(%a: T4, %b: T4, %n: index, %step: index) -> (T4, index) {
      CONSTANTS
      %r:3 = scf.for %i = %c0 to %n step %step iter_args(%p = %a, %q = %b, %k = %c0) -> (T4, T4, index) {
        %early = arith.cmpi slt, %i, %c4 : index
        %s, %more = scf.if %early -> (T4, index) {
          %sum = linalg.add ins(%p, %q : T4, T4) outs(%p : T4) -> T4
          scf.yield %sum, %i : T4, index
        } else {
          scf.yield %p, %c1 : T4, index
        }
        %total = arith.addi %k, %more : index
        scf.yield %q, %s, %total : T4, T4, index
      }
      %w:2 = scf.for %i = %c0 to %c3 step %c1 iter_args(%p = %r#0, %q = %r#1) -> (T4, T4) {
        scf.yield %q, %p : T4, T4
      }
      func.return %w#1, %r#2 : T4, index
    }"""
    a, b = draw(4), np.arange(4, dtype="float32")
    check(text, [a, b, 5, 2], [a + 2 * b, np.array(3)])


def test_views_globals_and_calls_on_memrefs():
    text = """
    memref.global "private" constant @scale : memref<4xf32> = dense<[1.0, -2.0, 3.0, 0.5]>
    memref.global "private" @total : memref<4xf32> = dense<0.0>
    !row = memref<4xf32, strided<[?], offset: ?>>
    func.func private @scale_row(%row: !row) {
      %scale = memref.get_global @scale : memref<4xf32>
      %total = memref.get_global @total : memref<4xf32>
      linalg.mul ins(%row, %scale : !row, memref<4xf32>) outs(%row : !row)
      linalg.add ins(%row, %total : !row, memref<4xf32>) outs(%total : memref<4xf32>)
      func.return
    }
    func.func @main(%a: memref<?x8xf32>, %b: memref<?x2x4xf32>) {
      CONSTANTS
      %n = memref.dim %a, %c0 : memref<?x8xf32>
      scf.for %i = %c0 to %n step %c1 {
        %odd = memref.subview %a[%i, 1] [1, 4] [1, 2] : memref<?x8xf32> to memref<4xf32, strided<[2], offset: ?>>
        %row = memref.cast %odd : memref<4xf32, strided<[2], offset: ?>> to !row
        func.call @scale_row(%row) : (!row) -> ()
      }
      %flat = memref.collapse_shape %b [[0], [1, 2]] : memref<?x2x4xf32> into memref<?x8xf32>
      memref.copy %a, %flat : memref<?x8xf32> to memref<?x8xf32>
      func.return
    }"""
    a, total = draw(3, 8), np.ones(4, "float32")
    scaled = a.copy()
    scaled[:, 1::2] *= [1, -2, 3, 0.5]
    after = [scaled, scaled.reshape(3, 2, 4), total + scaled[:, 1::2].sum(0)]
    assert list(check(text, [a, draw(3, 2, 4), total], [], after)) == ["main"]


def test_a_fill_stays_where_a_view_reads_it_before_the_reduction():
    text = """
    func.func @main(%a: memref<4x4xf32>, %c: memref<4xf32>, %seen: memref<2xf32>, %x: f32) {
      %half = memref.subview %c[0] [2] [1] : memref<4xf32> to memref<2xf32, strided<[1]>>
      linalg.fill ins(%x : f32) outs(%c : memref<4xf32>)
      memref.copy %half, %seen : memref<2xf32, strided<[1]>> to memref<2xf32>
      linalg.reduce { arith.addf } ins(%a : memref<4x4xf32>) outs(%c : memref<4xf32>) dimensions = [0]
      func.return
    }"""
    a = draw(4, 4)
    check(text, [a, draw(4), draw(2), 3.0], [], [a, 3 + a.sum(0), [3, 3], 3.0])


def test_named_ops_that_xdsl_lacks_with_padding_and_reshapes():
    text = """
    func.func @main(%x: tensor<1x3x3x2xf32>, %k: tensor<2x2x2xf32>, %w: tensor<2x4x3xf16>) -> tensor<2x2x3xf32> {
      %one = arith.constant 1.0 : f32
      %p = tensor.pad %x low[0, 1, 0, 0] high[0, 0, 1, 0] {
      ^bb0(%n: index, %i: index, %j: index, %c: index):
        tensor.yield %one : f32
      } : tensor<1x3x3x2xf32> to tensor<1x4x4x2xf32>
      %zeros = arith.constant dense<0.0> : tensor<1x2x2x2xf32>
      %y = linalg.depthwise_conv_2d_nhwc_hwc {strides = dense<2> : tensor<2xi64>}
        ins(%p, %k : tensor<1x4x4x2xf32>, tensor<2x2x2xf32>) outs(%zeros : tensor<1x2x2x2xf32>) -> tensor<1x2x2x2xf32>
      %flat = tensor.collapse_shape %y [[0, 1, 2, 3]] : tensor<1x2x2x2xf32> into tensor<8xf32>
      %rows = tensor.expand_shape %flat [[0, 1, 2]] output_shape [2, 1, 4] : tensor<8xf32> into tensor<2x1x4xf32>
      %ones = tensor.splat %one : tensor<2x1x3xf32>
      %z = linalg.batch_matmul ins(%rows, %w : tensor<2x1x4xf32>, tensor<2x4x3xf16>)
        outs(%ones : tensor<2x1x3xf32>) -> tensor<2x1x3xf32>
      %less = linalg.map { arith.subf } ins(%ones, %z : tensor<2x1x3xf32>, tensor<2x1x3xf32>) outs(%z : tensor<2x1x3xf32>)
      %both = tensor.concat dim(1) %z, %less : (tensor<2x1x3xf32>, tensor<2x1x3xf32>) -> tensor<2x2x3xf32>
      func.return %both : tensor<2x2x3xf32>
    }"""
    x, k, w = draw(1, 3, 3, 2), draw(2, 2, 2), draw(2, 4, 3, dtype="float16")
    padded = np.pad(x, [(0, 0), (1, 0), (0, 1), (0, 0)], constant_values=1)
    y = np.einsum("nhwcij,ijc->nhwc", sliding_window_view(padded, (2, 2), (1, 2))[:, ::2, ::2], k)
    z = y.reshape(2, 1, 4) @ w + 1
    check(text, [x, k, w], [np.concatenate([z, 1 - z], 1)])


def test_a_parallel_loop_with_affine_accesses():
    text = """
    func.func @main(%a: memref<8xf32>, %b: memref<4x2xf32>) {
      CONSTANTS
      scf.parallel (%i) = (%c0) to (%c4) step (%c1) {
        affine.for %j = 0 to 2 {
          %x = affine.load %a[%j * 4 + %i] : memref<8xf32>
          memref.store %x, %b[%i, %j] : memref<4x2xf32>
        }
      }
      func.return
    }"""
    a = draw(8)
    assert "T.parallel" in check(text, [a], [a.reshape(2, 4).T.copy()]).script()


def test_shapes_that_differ_are_refused_when_they_are_known():
    text = """func.func @main(%a: memref<?xf32>, %b: memref<?xf32>) {
      memref.copy %a, %b : memref<?xf32> to memref<?xf32>
      func.return
    }"""
    with pytest.raises(xtir.ArgumentError):
        xtir.compile(converted(text))(draw(3), draw(4))
