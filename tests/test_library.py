"""The shim declares HDF5's functions itself. These tests hold it to the real headers, and to h5py's own tests."""

import re
import xml.etree.ElementTree as xml

from builds import ALL, each
from harness import H5SHIM, PYTHON, ROOT, call

CHECKS = """
#include <hdf5.h>
#include <type_traits>
template <class T> constexpr bool Text = std::is_convertible_v<T, const char *>;
template <class T> constexpr bool Address = std::is_pointer_v<T>;
template <class T> constexpr bool Numbers = Address<T>;
template <class T> constexpr bool Id = std::is_same_v<T, hid_t>;
template <class T> constexpr bool Int = !Address<T> && sizeof(T) == 4;
template <class T> constexpr bool Size = !Address<T> && sizeof(T) % 8 == 0;
"""


@each(ALL)
def test_each_hook_has_the_signature_of_the_header(tmp_path, hdf5):
    listed = (ROOT / "shim/src/hooks/list.rs").read_text()
    exported = {name.split("@")[0] for name in call("nm", "-D", "--defined-only", "-j", hdf5.library).stdout.split()}
    hooks = [hook for hook in re.findall(r"^ +(H5\w+)\((.*?)\) -> (\w+)", listed, re.M) if hook[0] in exported]
    assert len(hooks) > 55
    source = CHECKS
    for name, parameters, returns in hooks:
        # A token is passed by value, in two registers.
        kinds = [returns, *re.findall(r": (\w+)", parameters.replace(", token_end: Size", ""))]
        types = [f"T{n}" for n in range(len(kinds))]
        holds = " && ".join(f"{kind}<{each}>" for kind, each in zip(kinds, types, strict=True))
        source += f"#undef {name}\ntemplate <class {', class '.join(types)}>\n"
        source += f"constexpr bool is_{name}(T0 (*)({', '.join(types[1:])})) {{ return {holds}; }}\n"
        source += f"static_assert(is_{name}({name}));\n"
    (tmp_path / "check.cpp").write_text(source)
    includes = [flag for flag in hdf5.flags() if flag.startswith("-I")]
    call("g++", "-std=c++17", "-fsyntax-only", *includes, tmp_path / "check.cpp")


def test_h5pys_own_tests_have_the_same_outcomes(tmp_path):
    def outcomes(name, *launcher):
        # The ros3 tests use the network.
        options = ["--pyargs", "h5py", "-k", "not ros3", "-q", "-p", "no:cacheprovider", f"--junitxml={name}.xml"]
        done = call(*launcher, PYTHON, "-m", "pytest", *options, cwd=tmp_path, status=None, timeout=140)
        cases = xml.parse(tmp_path / f"{name}.xml").iter("testcase")
        return {(case.get("classname"), case.get("name")): [part.tag for part in case] for case in cases}, done

    everything = ["--sink", "stats:stats.jsonl", "--alert", "nan", "--record", "run.mcap", "--record-data"]
    (bare, _), (shimmed, done) = outcomes("bare"), outcomes("shim", H5SHIM, "run", *everything, "--")
    assert shimmed == bare and list(bare.values()).count([]) > 600
    assert int(re.search(r"h5shim: (\d+) frames", done.stderr)[1]) > 500
    assert not re.search("fault|garbage|panicked|lost", done.stderr)
