"""Plugins: Freeprocessing's interface and settings, and h5shim_block."""

import json
import shutil

import numpy as np
import pytest
from builds import SERIAL, V1_10, build, each
from harness import BUILT, H5SHIM, ROOT, SHIM, call, script
from tapping import stored


def dump():
    return build(ROOT / "examples/plugins/dump.c", None, "-shared")


def preloaded(folder, *command, **env):
    return call(*command, cwd=folder, env={"LD_PRELOAD": SHIM, "HOME": folder} | env)


@each(SERIAL)
def test_freeprocessing_gets_the_exact_bytes(tmp_path, hdf5):
    (tmp_path / "situ.cfg").write_text(f"ghosts {{ exec: {dump()} }}\n*.h5 {{ exec: {dump()} }}\n")
    done = preloaded(tmp_path, build("calls.c", hdf5), "selections")
    assert (tmp_path / "dump.raw").read_bytes() == stored(tmp_path)[str(tmp_path / "calls.h5"), "/ghosts", ""].tobytes()
    expected = ["calls.h5 is open", "ghosts is 6x7x8 of type 9", "calls.h5 is closed"]
    assert done.stderr.splitlines() == [f"dump: {line}" for line in expected]


def test_shapes_types_and_names_for_exec(tmp_path):
    source = """
f = h5py.File("a.h5", "w")
f["flat"] = np.ones((4, 4))
f["g/unit"] = np.ones((2, 1, 3, 4), "i2")
f["g"]["folded"] = np.ones((2, 3, 4, 5), ">u4")
f.create_dataset("steps", (9, 1, 3, 4), "f4", maxshape=(None, 1, 3, 4))[2] = np.ones((1, 3, 4), "f4")
"""
    done = call(H5SHIM, "run", "--plugin", f"*={dump()}", "--", *script(source), cwd=tmp_path)
    described = [line[6:] for line in done.stderr.splitlines() if " of type " in line]
    assert described == ["g/unit is 2x3x4 of type 1", "folded is 6x4x5 of type 6", "steps is 1x3x4 of type 8"]
    expected = np.ones(24, "i2").tobytes() + np.ones(120, "u4").tobytes() + np.ones(12, "f4").tobytes()
    assert (tmp_path / "dump.raw").read_bytes() == expected


def test_h5shim_block_and_one_library_in_two_entries(tmp_path):
    plugin = build("plugin.c", None, "-shared")
    source = """
f = h5py.File("a.h5", "w"); f["s"] = 1.5
f.create_dataset("g/m", (4, 6), "u1")[1:3, 2:5] = np.full((2, 3), 7, "u1"); f["no"] = 1
"""
    entries = ["--plugin", f"s={plugin}", "--plugin", f"a.h5:/g/*={plugin}"]
    done = call(H5SHIM, "run", *entries, "--", "env", "PMI_RANK=3", *script(source), cwd=tmp_path)
    assert [json.loads(line) for line in done.stdout.splitlines()] == [
        [1, str(tmp_path / "a.h5"), "/s", 9, 3, [], np.float64(1.5).tobytes().hex()],
        [2, str(tmp_path / "a.h5"), "/g/m", 4, 3, [[4, 1, 2], [6, 2, 3]], 6 * "07"],
    ]


def test_the_rust_example(tmp_path):
    plugin = f"cube={BUILT / 'examples/libpeak.so'}"
    done = call(H5SHIM, "run", "--plugin", plugin, "--", build("cube.c"), cwd=tmp_path)
    assert f'peak: "/cube" from [0, 0, 0] reaches {ord("c") + 23}\n' in done.stderr


def test_a_plugin_that_writes_hdf5(tmp_path):
    plugin = build("plugin.c", V1_10, "-shared", "-DWRITES")
    call(H5SHIM, "run", "--plugin", f"*={plugin}", "--sink", "stats:-", "--", build("cube.c"), cwd=tmp_path)
    original, copy = stored(tmp_path).values()
    np.testing.assert_array_equal(original, copy)


@pytest.mark.parametrize(
    "text",
    [
        "cube { exec: ./libdump.so }",
        "\ufeff# settings\r\n\r\n  cube\t{\r\n  exec: ./libdump.so\r\n}\r\n",
        '"cube"{exec:"./libdump.so"}  # the end\n\n',
        "cube { exec : libdump.so }\n",
    ],
)
def test_settings_as_people_type_them(tmp_path, text):
    shutil.copy(dump(), tmp_path / "libdump.so")
    (tmp_path / "situ.cfg").write_bytes(text.encode())
    assert preloaded(tmp_path, build("cube.c")).stderr == "dump: cube is 2x3x4 of type 9\n"


def test_where_settings_are_found(tmp_path):
    def is_used(**env):
        return "dump: cube" in preloaded(tmp_path, build("cube.c"), **env).stderr

    home, local = tmp_path / ".situ/situ.cfg", tmp_path / "situ.cfg"
    home.parent.mkdir()
    home.write_text(f"cube {{ exec: {dump()} }}")
    assert is_used()
    local.write_text("")
    assert not is_used() and is_used(H5SHIM_CONFIG=home)
    home.rename(local).chmod(0o666)
    assert not is_used() and is_used(H5SHIM_CONFIG="situ.cfg")
    assert "situ.cfg is ignored" in preloaded(tmp_path, build("cube.c")).stderr


def test_bad_entries_are_reported_by_line(tmp_path):
    (tmp_path / "situ.cfg").write_text(f"a {{ run: x.so }}\n\nb {{ exec: ./missing.so }}\ncube {{ exec: {dump()} }}\n")
    refused = call(H5SHIM, "run", "--", build("cube.c"), cwd=tmp_path, status=2)
    assert not (tmp_path / "cube.h5").exists()
    ran = preloaded(tmp_path, build("cube.c"))
    assert "dump: cube" in ran.stderr
    for done in refused, ran:
        first, second = done.stderr.splitlines()[:2]
        assert "situ.cfg:1" in first and "situ.cfg:3" in second and "missing.so" in second
