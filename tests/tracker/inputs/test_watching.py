"""Which of the files that a function touches are its inputs."""

import hashlib
import os
import py_compile
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from covertrack.tracker.experiment.loading import load_experiment
from covertrack.tracker.inputs.files import ABSENT
from support.own_code import one_mean, write

PRELUDE = "import concurrent.futures, ctypes, os, pathlib, subprocess, sys, tempfile\nimport numpy as np\n"


def function_of(body, on_import=""):
    write("own.py", f"{PRELUDE}{on_import}\ndef work():\n" + "".join(f"    {line}\n" for line in body.split("\n")))
    return load_experiment(one_mean(simulator="own.py:work")).simulations.simulator


def inputs_of(function):
    return {os.path.relpath(path): content for path, content in function.ledger.activity.inputs.items()}


@pytest.mark.parametrize(
    "reading",
    [
        "open('table.txt').read()",
        "np.loadtxt(pathlib.Path(__file__).with_name('table.txt'))",
        "np.memmap('table.txt', 'u1')",
        "os.close(os.open(b'table.txt', os.O_RDONLY))",
        "concurrent.futures.ThreadPoolExecutor().submit(np.loadtxt, 'table.txt').result()",
    ],
)
@pytest.mark.parametrize("on_import", [False, True])
def test_a_file_is_an_input_however_and_whenever_it_is_read(reading, on_import):
    write("table.txt", 12)
    function = function_of("pass", reading) if on_import else function_of(reading)
    function()
    assert inputs_of(function).keys() == {"own.py", "table.txt"}
    assert inputs_of(function)["table.txt"] == hashlib.sha256(b"12").hexdigest()


@pytest.mark.parametrize(
    "body",
    [
        "import wave; open(np.__file__).read(); open('/dev/urandom', 'rb').read(1); open(sys.executable)",
        "open('calls', 'a').write('x'); open('calls').read()",
        "old = open('calls').read(); open('calls', 'w').write(old + 'x')",
        "open('calls').read(); open('new', 'w').write(str(os.urandom(8))); os.replace('new', 'calls')",
        "with open('calls', 'r+') as file: file.write(file.read() + 'x')",
        "try: np.load('cache.npy')\nexcept OSError: np.save('cache.npy', 1)",
        "with tempfile.TemporaryDirectory() as d: os.mkdir(a := d + '/a'); np.save(a + '/b', 1); np.load(a + '/b.npy')",
        "subprocess.run('echo $$ > answer', shell=True); open('answer').read()",
    ],
)
def test_libraries_the_system_and_its_own_output_are_no_inputs(body):
    write("calls", "")
    function = function_of(body)
    for _ in range(3):
        function()
    activity = function.ledger.activity
    assert (inputs_of(function).keys(), activity.clashes - activity.written) == ({"own.py"}, set())


def test_a_file_that_is_looked_for_in_vain_is_an_input():
    function = function_of("try: open('override.json')\nexcept OSError: pass")
    function()
    assert inputs_of(function)["override.json"] == ABSENT


def test_an_edit_between_two_reads_is_a_clash():
    function = function_of("open('table.txt').read()")
    for value in (1, 2):
        write("table.txt", value)
        function()
    assert function.ledger.activity.clashes == {os.path.abspath("table.txt")}


def test_a_module_from_another_folder_is_read_anew_despite_the_session_and_its_bytecode(monkeypatch):
    write("library/far.py", "VALUE = 1")
    monkeypatch.syspath_prepend("library")
    py_compile.compile("library/far.py")
    monkeypatch.setitem(sys.modules, "far", sessions := __import__("far"))
    times = os.stat("library/far.py")
    for value in (1, 2):
        write("library/far.py", f"VALUE = {value}")
        os.utime("library/far.py", ns=(times.st_atime_ns, times.st_mtime_ns))
        function = function_of("import far\nreturn far.VALUE")
        assert (function(), "library/far.py" in inputs_of(function)) == (value, True)
    assert sys.modules.pop("far") is sessions


def test_code_that_is_edited_before_it_loads_runs_as_it_was_and_finds_its_data():
    write("table.txt", 7)
    function = function_of("return np.loadtxt(pathlib.Path(__file__).with_name('table.txt'))")
    write("own.py", "def work(): return 0")
    assert (function(), inputs_of(function).keys()) == (7, {"own.py", "table.txt"})
    assert not function.ledger.activity.clashes


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_compiled_code_is_an_input_and_is_initialised_once():
    write(
        "fast.c",
        """
        #include <Python.h>
        static int starts = 0;
        static int start(PyObject *module) { return PyModule_AddIntConstant(module, "starts", ++starts); }
        static PyModuleDef_Slot slots[] = {{Py_mod_exec, start}, {0, NULL}};
        static struct PyModuleDef fast = {PyModuleDef_HEAD_INIT, "fast", NULL, 0, NULL, slots};
        PyMODINIT_FUNC PyInit_fast(void) { return PyModuleDef_Init(&fast); }
        """,
    )
    Path("package").mkdir()
    headers = f"-I{sysconfig.get_path('include')}"
    if subprocess.run(["cc", "-shared", "-fPIC", headers, "fast.c", "-o", "package/fast.so"]).returncode:
        pytest.skip("needs Python's headers")
    shutil.copy("package/fast.so", "plain.so")
    for _ in range(2):
        function = function_of("return package.fast.starts", "import package.fast; ctypes.CDLL('./plain.so')")
        assert (function(), inputs_of(function).keys()) == (1, {"own.py", "package/fast.so", "plain.so"})
