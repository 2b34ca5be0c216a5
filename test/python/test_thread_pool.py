"""The thread pool and the workspace, in processes of their own."""

import os
import subprocess
import sys
import textwrap

import pytest

PRELUDE = '''
import os, signal, threading, time
import numpy as np
import xtir
from xtir.script import from_source

signal.alarm(100)
func = from_source("""
@T.prim_func
def main(a: T.handle, b: T.handle):
    m, n = T.int64(), T.int64()
    A, B = T.match_buffer(a, (m, n), "int32"), T.match_buffer(b, (m, n), "int32")
    for i in T.parallel(m):
        row = T.alloc_buffer((n,), "int32")
        for j in T.parallel(n):
            row[j] = A[i, j]
        for j in range(n):
            B[i, j] = B[i, j] + row[n - 1 - j]
""")
kernel = xtir.compile(func)["main"]

def check(kernel=kernel, sizes=(0, 1, 2, 3, 5, 64, 1001)):
    for m in sizes:
        a = np.arange(m * 9, dtype="int32").reshape(m, 9)
        b = np.zeros_like(a)
        kernel(a, b)
        assert (b == a[:, ::-1]).all()

def in_threads(work, count):
    done = []
    threads = [threading.Thread(target=lambda: done.append(work())) for _ in range(count)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(done) == count
'''


def run(code, threads):
    environment = os.environ | {"XTIR_NUM_THREADS": threads}
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(code)]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)


def assert_runs(code, threads="4"):
    result = run(code, threads)
    assert result.returncode == 0, result.stderr


@pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="threads are counted in /proc")
@pytest.mark.parametrize("threads", ["1", "7"])
def test_number_of_threads(threads):
    code = f"""
        before = len(os.listdir("/proc/self/task"))
        check()
        time.sleep(0.2)  # the workers fall asleep
        check()
        assert len(os.listdir("/proc/self/task")) - before == {threads} - 1
        """
    assert_runs(code, threads)


def test_bad_number_of_threads():
    assert "XTIR_NUM_THREADS must be a number from 1 to 256, not '0'" in run("", "0").stderr


def test_calls_forks_and_exit_while_other_threads_call_and_compile():
    assert_runs("""
        in_threads(lambda: [check() for _ in range(100)], 4)
        in_threads(lambda: check(xtir.compile(func)["main"]), 2)

        def forever(work):
            while True:
                work()

        for work in (check, lambda: xtir.compile(func)):
            threading.Thread(target=forever, args=[work], daemon=True).start()
        for _ in range(3):
            time.sleep(0.03)
            if (child := os.fork()) == 0:
                signal.alarm(20)
                check()
                check(xtir.compile(func)["main"])
                os._exit(0)
            assert os.waitpid(child, 0)[1] == 0
        """)


def test_exit_while_a_kernel_runs():
    assert_runs("""
        slow = xtir.compile(from_source('''
        @T.prim_func
        def main(A: T.Buffer((4,), "int64")):
            for i in T.parallel(4):
                while A[i] != 0:
                    A[i] = A[i] * 3
        '''))
        threading.Thread(target=slow, args=[np.ones(4, "int64")], daemon=True).start()
        time.sleep(0.1)
        """)


def test_many_temporaries_fit_a_small_stack():
    assert_runs("""
        lines = ["@T.prim_func", "def main(A: T.Buffer((4096,)), B: T.Buffer((2, 4096))):", " for i in T.parallel(2):"]
        for n in range(40):
            lines += [f"  t{n} = T.alloc_buffer((4096,))", "  for j in range(4096):"]
            lines += [f"   t{n}[j] = {f't{n - 1}' if n else 'A'}[4095 - j]"]
        lines += ["  for j in range(4096):", "   B[i, j] = t39[j]"]
        deep = xtir.compile(from_source("\\n".join(lines)))
        a, b = np.arange(4096, dtype="float32"), np.zeros((2, 4096), "float32")
        threading.stack_size(512 << 10)
        in_threads(lambda: deep(a, b), 1)
        assert (b == a).all()
        """)


LARGE_TEMPORARIES = """
    import gc, psutil

    large = from_source('''
    @T.prim_func
    def main(A: T.Buffer((8,), "int32"), n: T.int64):
        for i in T.parallel(8):
            row = T.alloc_buffer((n,), "int32")
            for j in range(n):
                row[j] = j
            A[i] = row[A[i]] + 1
    ''')
"""


def test_the_workspace_goes_with_the_code():
    code = """
    resident = lambda: psutil.Process().memory_info().rss
    for _ in range(2):  # the second time, malloc takes such blocks from its heaps
        compiled = xtir.compile(large)
        compiled(np.zeros(8, "int32"), 6 << 20)
        before = resident()
        del compiled
        gc.collect()
        assert before - resident() > 20 << 20
    check()
    """
    assert_runs(LARGE_TEMPORARIES + code)


def test_unloading_leaves_the_workspace_of_running_kernels_alone():
    code = """
    compiled = xtir.compile(large)
    counts = np.zeros(8, "int32")
    caller = threading.Thread(target=lambda: [compiled(counts, 100_000) for _ in range(500)])
    caller.start()
    while caller.is_alive():
        in_threads(lambda: check(type(compiled)(small.binary)["main"]), 1)
        gc.collect(1)
    assert counts.tolist() == [500] * 8
    """
    assert_runs(LARGE_TEMPORARIES + "    small = xtir.compile(func)" + code)
