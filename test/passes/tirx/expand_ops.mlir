// The ops of other dialects are tested in python/test_user_ops.py.
// RUN: %opt -p expand-ops | filecheck %s

// CHECK-LABEL: @own_ops_stay
// CHECK:       tirx.dot4
// CHECK:       gpux.read_only
func.func @own_ops_stay(%A: memref<4xi8>, %B: memref<8xi8>, %C: memref<2xi32>) {
  %a = tirx.load %A[lane] : vector<4xi8>
  %b = tirx.load %B[lane] : vector<8xi8>
  %c = tirx.load %C[lane] : vector<2xi32>
  %sums = tirx.dot4 %c, %a, %b : vector<2xi32>, vector<4xi8>, vector<8xi8>
  %marked = gpux.read_only %sums : vector<2xi32>
  tirx.store %marked, %C[lane]
  return
}
