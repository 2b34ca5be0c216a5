"""Malformed TVMScript is refused at its line, and text is never executed."""

import ast
import os
import random

import pytest
from script_support import function_text, parse_one
from test_script_programs import SIGNATURE, STATEMENTS

import xtir
from xtir.script import from_source

PARAMETERS = 'A: T.Buffer((8,), "float32"), P: T.Buffer((4, 4), "int32"), n: T.int32'
BLOCK = 'with T.sblock("b"):\n  '

# In each body the last line is at fault, unless another ends with `#`.
BODIES = {
    "A[0] = missing": "the name missing is not defined",
    "for i in range(4):\n  pass\nA[i] = 0": "the name i is not defined",
    "A[0] = T.expp(A[0])": "T.expp does not exist; did you mean exp?",
    "A[0, 0] = 1": "A has 1 axes, but 2 indices",
    "A[0.5] = 1": "an index must be an integer",
    "A[0] = n / 2": "`/` is ambiguous on integers",
    "A[0] = A[0] // 2": "`//` needs integers",
    "A[0] = A": "expected a number or an expression",
    "A[0] = T.int8(300)": "300 does not fit in int8",
    "A[0] = 1 << 70": "does not fit in 64 bits",
    "A[0] = 1 // 0": "by zero",
    'A[0] = T.Cast("float33", n)': "unknown dtype 'float33'; did you mean float32?",
    'A[0] = T.reinterpret("float64", n)': "differ in size",
    "A[0] = T.pow(A[0])": "T.pow takes 2 arguments",
    "A[0] = (1 +\n  missing)": "missing",
    "A[0:4] = A[0:2]": "2 lanes cannot be stored in 4",
    "A[0:4] = A[0:4] + A[0:2]": "vectors of 2 and 4 lanes",
    "A[0:n] = 0": "a constant number of lanes",
    "A[0:4] = T.Broadcast(A[0:4], 4)": "only a scalar can be broadcast",
    "if A[0]: #\n  pass": "a condition cannot be a float32",
    "if A[0:2] > 0: #\n  pass": "a branch cannot depend on a vector",
    "n[0] = 1": "only a buffer can be stored to",
    "A.shape = 1": "only a name or an element",
    "while n > 0:\n  n = n - 1": "n is a parameter, an index or a let binding of an outer scope",
    "v: T.let = A[0]\nfor i in range(4):\n  v += 1": "cannot be assigned to",
    "v: A = 1": "annotated with a scalar type",
    "for i in range(0, 8, 0): #\n  pass": "the step of a loop cannot be zero",
    "for i, j in T.grid(2, 2, 2): #\n  pass": "2 names are given for 3 values",
    "for i in [1, 2]: #\n  pass": "a loop runs over range",
    "for i in T.thread_binding(4): #\n  pass": "needs a thread",
    "for i in range(4): #\n  pass\nelse:\n  pass": "an `else` on a loop is not supported",
    "break": "`break` must stand in a loop",
    "if n > 0:\n  continue": "`continue` must stand in a loop",
    "if n > 0:\n  return": "`return` is not supported",
    "import os": "this `import` statement is not supported",
    "f = lambda: 1": "this kind of expression is not supported",
    'T.evaluate(T.call_packed("f"))': "calls other than T.call_extern are not supported",
    'T.call_extern("int32", "puts", "text")': "a C function takes no strings",
    'T.call_extern("int32", "a b")': "must be a C identifier",
    'T.call_extern("int32")': "takes a result type, the name of a function",
    'T.attr(0, "thread_extent", 4)': "T.attr is not supported with the key 'thread_extent'",
    'T.static_assert(1 > 2, "too small")': "static assertion failed: too small",
    'T.sblock("b")': "must be used in a `with`",
    "with A: #\n  pass": "`with` takes a frame",
    "v = T.axis.spatial(4, 0)": "an axis must stand directly in a T.sblock",
    "with T.init(): #\n  pass": "T.init must stand directly in a block",
    BLOCK + 'v = T.axis.remap("S", [n])': "T.axis.remap takes loop variables",
    BLOCK + 'v = T.axis.remap("SS", [n])': "one letter, S or R, for each",
    BLOCK + "T.reads(n)": "T.reads takes elements or slices",
    BLOCK + "with T.init():\n    pass\n  with T.init(): #\n    pass": "a block has one T.init",
    BLOCK + "V = T.match_buffer(P[0, 0:4], (3,))": "the shape of the view differs",
    BLOCK + 'V = T.match_buffer(P[0, 0:4], (4,), "float32")': "a view of P has dtype int32",
    "B = T.alloc_buffer((-1,))": "cannot be negative",
    "B = A.view(9)": "as many elements as the source",
    "B = T.alloc_buffer((4,), elem_offset=4)": "only a buffer in the data of another can have an offset",
    "m = T.int32()\nA[m] = 0": "m has no value",
    'T.func_attr({"key": n})': "an attribute must be a constant",
    "@T.macro\ndef again():\n  again()\nagain()": None,
    "s = 0\nfor i in range(4):\n  s += A[i]": "start with `s: T.float32 = ...`",
    "s = 0.0\nfor i in range(4):\n  s += T.float64(A[i])": "start with `s: T.float64 = ...`",
    "s = T.int32(A[0])\ns = s * 0.5": "s has the type int32 of its first value, and cannot hold this float32",
    "A[0] = (": "was never closed",
    "A[0] = 1\n  A[1] = 1": "unexpected indent",
}


def refusal(text):
    with pytest.raises(xtir.ScriptError) as caught:
        from_source(text, filename="case.py")
    assert caught.value.location.filename.data == "case.py"
    return caught.value


@pytest.mark.parametrize("body", BODIES)
def test_a_bad_body_is_refused_at_its_line(body):
    lines, error = body.split("\n"), refusal(function_text(PARAMETERS, body))
    if BODIES[body] is None:
        assert "nested too deeply" in error.message
        return
    at = next((n for n, line in enumerate(lines) if line.endswith("#")), len(lines) - 1)
    assert BODIES[body] in error.message
    assert error.location.line.data == at + 3
    assert lines[at].strip() in str(error)


@pytest.mark.parametrize(
    ("signature", "message"),
    [
        ("A", "the parameter A needs a type"),
        ("a: T.handle", "the handle a needs a T.match_buffer"),
        ("n: T.int32 = 1", "positional parameters with no defaults"),
        ('A: T.Buffer(("n +",))', "the extent 'n +' is not an expression"),
        ("A: T.Buffer((4, 4), strides=[0, 1])", "strides of a buffer must be above zero"),
        ("A: T.Buffer((4, 4), strides=[1])", "1 strides are given for 2 axes"),
        ("n: T.int32, n: T.int32", "n is a parameter already"),
    ],
)
def test_a_bad_signature_is_refused(signature, message):
    error = refusal(function_text(signature, "pass"))
    assert message in error.message and error.location.line.data == 2


@pytest.mark.parametrize(
    ("prelude", "message"),
    [
        ("N = 4\nN += 4", "the statement on line 2 changes it"),
        ("N = 4\nif True:\n  N = 8", "the statement on line 2 changes it"),
        ("N = [4]\nN[0] = 8", "line 2"),
        ("N = [4]\nN.append(8)", "the statement on line 2 changes it"),
        ("N = [4]\nM = N\nM.append(8)", "the statement on line 3 changes it"),
        ("N = [4]\nM = {'n': N}\nM['n'][0] = 8", "line 3"),
        ("N = [4]\nM = N\nM += [8]", "the statement on line 3 changes it"),
        ("N = ([4],)\nN[0].append(8)", "the statement on line 2 changes it"),
        ("from config import N", "config.N is not imported"),
        ("def N(): pass", "make it a @T.macro"),
    ],
)
def test_a_constant_that_skipped_code_may_change_is_not_used(prelude, message):
    assert message in refusal(f"{prelude}\n{function_text('A: T.Buffer(N)', 'pass')}").message


@pytest.mark.parametrize("text", ["", "x = 1", "\0", "def f(:", "(" * 500, function_text("", "pass") * 2])
def test_text_with_no_one_program_is_refused(text):
    assert refusal(text).message


def test_statements_outside_the_program_are_not_run(tmp_path):
    marker = tmp_path / "marker"
    write = f"open({str(marker)!r}, 'w')"
    text = f"import os\n{write}\nx = {write}\n@{write}\ndef f(a={write}): pass\nclass C:\n  {write}\n"
    assert from_source(text + function_text(PARAMETERS, "A[0] = 1")).name == "main"
    assert "not defined" in refusal(function_text(PARAMETERS, write)).message
    assert not marker.exists()


@pytest.mark.parametrize(
    "expression",
    ["__import__('math')", "A.__class__", "T.exp.__globals__", "(1).real", "'{0.dtype}'.format(A)", "A.value", "T.axis.mro()",
     "T.macro(T.evaluate)", "T.prim_func(T.evaluate)", "I.ir_module(T.handle)", "[x for x in (1, 2)]"],
)  # fmt: skip
def test_text_cannot_reach_python(expression):
    assert refusal(function_text(PARAMETERS, f"x = {expression}")).location.line.data == 3


@pytest.mark.parametrize(
    "body",
    [
        "x = 9 ** 9 ** 9",
        "x = [0] * 10 ** 10",
        "x = list(range(10 ** 10))",
        "x = [*T.let]",
        "x = 1\n" + "x = [x, x]\n" * 60,
        "x = 'a'\n" + "x = f'{x}{x}'\n" * 60,
        "A[0] = " + "-" * 2000 + "n",
    ],
    ids=lambda body: body[:20],
)
def test_huge_values_are_refused(body):
    assert refusal(function_text(PARAMETERS, body)).message


@pytest.mark.parametrize(
    "step", ["x = x + x", "x = x * x + 1", "x = T.min(x, x // 3 + n)", "c = c and not (c or x > 3)"]
)
def test_shared_subexpressions_do_not_multiply(step):
    function = from_source(
        function_text(PARAMETERS, "x = n\nc = n > 0\n" + f"{step}\n" * 70 + "if c:\n  A[x] = x")
    )
    assert parse_one(function.script()).name == "main"


def test_mutated_programs_parse_or_are_refused():
    rng = random.Random(0)
    texts = [function_text(SIGNATURE, body) for body, _ in STATEMENTS.values()]
    parts = [
        ast.unparse(n)
        for t in texts
        for n in ast.walk(ast.parse(t).body[0].body[-1])
        if isinstance(n, ast.expr)
    ]
    accepted = 0
    for _ in range(int(os.environ.get("XTIR_TEST_ROUNDS", "200"))):
        text = rng.choice(texts)
        node = rng.choice(
            [n for s in ast.parse(text).body[0].body for n in ast.walk(s) if isinstance(n, ast.expr)]
        )
        lines = text.split("\n")
        line = lines[node.lineno - 1]
        lines[node.lineno - 1] = line[: node.col_offset] + rng.choice(parts) + line[node.end_col_offset :]
        try:
            function = from_source("\n".join(lines))
        except xtir.ScriptError as error:
            assert 1 <= error.location.line.data <= len(lines)
        else:
            accepted += 1
            assert parse_one(function.script()).name == "main", "\n".join(lines)
    assert accepted > 10
