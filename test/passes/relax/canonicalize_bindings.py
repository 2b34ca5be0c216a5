# RUN: %opt -p 'canonicalize-bindings,dead-code-elimination' | filecheck %s

from xtir.script import relax as R
from xtir.script import tirx as T


# CHECK: relax.func @main
# CHECK-NEXT: %short = relax.match_cast %x : !relax.tensor<[min(n, 99), 2], f32>
# CHECK-NEXT: relax.return %short
@R.function
def main(x: R.Tensor(("n", 2), "float32")):
    pair = (x, R.exp(x))
    same = R.reshape(pair[0], (n, 2)).astype("float32")
    proved = R.match_cast(R.broadcast_to(same, (n, 2)), R.Tensor(("m", 2), "float32"))
    short = R.match_cast(proved, R.Tensor((T.min(n, 99), 2), "float32"))
    return short
