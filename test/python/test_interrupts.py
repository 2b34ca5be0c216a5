"""Python's signal handlers run during a call, and what they raise stops it."""

import signal
import threading
from contextlib import contextmanager

import numpy as np
import pytest
from support import assert_compiles_right, parse
from test_thread_pool import assert_runs

import xtir
from xtir.script import from_source

# With a huge `n`, each runs for days. With a small one it ends.
ENDLESS = {
    "while": """
        while A[0] < T.Cast("float64", n):
            A[0] = A[0] + 1.0""",
    "one loop": """
        for i in range(n):
            A[0] = A[0] * 0.5 + 1.0""",
    "a vector in place": """
        for i in range(n):
            for j in T.vectorized(8):
                A[j] = A[j] * 0.5 + 1.0""",
    "short loops inside": """
        for i in range(n):
            for j in range(3):
                for k in range(n % 7):
                    A[j] = A[j] * 0.5 + 1.0""",
    "a fixed nest": """
        if n > 100:
            for a, b, c, d, e, f, g, h in T.grid(50, 50, 50, 50, 50, 50, 50, 50):
                A[0] = A[0] * 0.5 + 1.0""",
    "parallel": """
        for j in T.parallel(8):
            big = T.alloc_buffer((100000,), "float64")
            for i in range(n):
                big[i % 100000] = A[j] * 0.5
                A[j] = big[i % 100000] + 1.0""",
    "only the last iteration": """
        for j in T.parallel(8):
            for i in range(T.if_then_else(j == 7, n, T.min(n, 3000000))):
                A[j] = A[j] * 0.5 + 1.0""",
    "many parallel loops": """
        for i in range(n):
            for j in T.parallel(8):
                A[j] = A[j] * 0.5 + 1.0""",
    "a C function": """
        for i in range(n):
            A[0] = T.Cast("float64", T.call_extern("int32", "usleep", 1000))""",
}


def kernel_of(body):
    return parse(f'@T.prim_func\ndef main(A: T.Buffer((8,), "float64"), n: T.int64):{body}')


@contextmanager
def alarms(handler):
    before = signal.signal(signal.SIGVTALRM, handler)
    main = threading.main_thread().ident
    timer = threading.Timer(0.05, signal.pthread_kill, [main, signal.SIGVTALRM])
    timer.start()
    try:
        yield
    finally:
        timer.join()
        signal.signal(signal.SIGVTALRM, before)


@pytest.mark.parametrize("name", ENDLESS)
def test_a_kernel_stops_and_runs_again(name):
    func = kernel_of(ENDLESS[name])
    kernel = xtir.compile(func)["main"]
    with alarms(signal.default_int_handler), pytest.raises(KeyboardInterrupt):
        kernel(np.zeros(8), 10**15)
    expected = np.zeros(8)
    found = np.zeros(8)
    xtir.execute(func, expected, 5)
    kernel(found, 5)
    assert found.tolist() == expected.tolist()


def test_a_model_stops():
    model = xtir.compile(
        from_source("""
        @I.ir_module
        class Module:
            @R.function
            def main(x: R.Tensor((64,), "float32"), n: R.Tensor((), "int32")) -> R.Tensor((64,), "float32"):
                if R.greater(n, R.const(0, "int32")):
                    less = R.subtract(n, R.const(1, "int32"))
                    y = Module.main(Module.main(x, less), less)
                else:
                    y = R.add(x, R.const(1, "float32"))
                return y
        """)
    )
    x = np.zeros(64, "float32")
    with alarms(signal.default_int_handler), pytest.raises(KeyboardInterrupt):
        model(x, np.array(60, "int32"))
    assert model(x, np.array(3, "int32")).tolist() == [8] * 64


def test_a_handler_that_returns_lets_the_call_go_on():
    sleeper = xtir.compile(
        kernel_of("""
        for i in range(n):
            A[0] = A[0] + 1.0 + 0.0 * T.Cast("float64", T.call_extern("int32", "usleep", 1000))""")
    )
    a = np.zeros(8)
    inner = np.zeros(8)
    with alarms(lambda *_: sleeper(inner, 2)):
        sleeper(a, 300)
    assert (a[0], inner[0]) == (300, 2)


def test_ctrl_c_stops_the_workers_and_no_other_caller():
    assert_runs("""
        spin = xtir.compile(from_source('''
        @T.prim_func
        def main(A: T.Buffer((8,), "int64")):
            for i in T.parallel(8):
                while A[i] > 0:
                    A[i] = A[i] - 1
        '''))["main"]
        signal.signal(signal.SIGINT, signal.default_int_handler)
        for endless in (0, 7, slice(None)):
            counts, others = np.zeros(8, "int64"), np.full(8, 3 * 10**7)
            spin(counts)
            counts[endless] = 10**17
            other = threading.Timer(0.05, spin, [others])
            other.start()
            threading.Timer(0.06, os.kill, [os.getpid(), signal.SIGINT]).start()
            try:
                spin(counts)
                assert False
            except KeyboardInterrupt:
                stopped = counts.copy()
            other.join()
            assert (counts == stopped).all() and (others <= 0).all()
            check()
        """)


@pytest.mark.parametrize("bounds", [(0, 0), (5, -5), (-700_001, 900_000), (2**62, 2**62 + 1_000_001)])
def test_strips_cover_a_loop_once(bounds):
    func = parse("""
        @T.prim_func
        def main(A: T.Buffer((3,), "int64"), start: T.int64, stop: T.int64):
            for i in range(start, stop, 3):
                A[0] = A[0] + 1
                A[1] = A[1] ^ i
            for i in range(start, stop):
                if i - start == 500000:
                    break
                A[2] = A[2] + 1
        """)
    found = np.zeros(3, "int64")
    xtir.compile(func)(found, *bounds)
    steps = np.arange(0, bounds[1] - bounds[0], 3) + bounds[0]
    assert found.tolist() == [len(steps), np.bitwise_xor.reduce(steps), min(len(range(*bounds)), 500000)]


@pytest.mark.parametrize("size", ["256", '"n"'])
def test_a_short_kernel_or_one_pass_over_an_array_does_not_poll(size):
    func = parse(f"""
        @T.prim_func
        def main(A: T.Buffer(({size}, 8))):
            for i in range(A.shape[0]):
                for j in T.vectorized(8):
                    A[i, j] = A[i, j] * 2.0
        """)
    assert_compiles_right(func)
    assert "xtir_poll" not in xtir.compile(func).inspect_source()
