"""However a program comes by its HDF5, it is captured or at least unharmed."""

import os
import re
import shutil

import pytest
from builds import ALL, SERIAL, V1_8, V1_10, V1_10_MPI, V2, build, each
from harness import H5SHIM, SHIM, call, script
from tapping import captured, check_captured, tapped, unharmed


def library(hdf5=V1_10, *flags):
    return build("cube.c", hdf5, "-shared", *flags)


def loading(how, *libraries, flags=()):
    return [build("loading.c", None, *flags), how, *libraries]


@each([V1_8, V1_10, V2])
@pytest.mark.parametrize("flags", ["", "-fno-plt -Wl,-z,now", "-no-pie -fno-pie", "-pg", "-Wl,-z,lazy"])
def test_linked_programs(tmp_path, hdf5, flags):
    assert captured(tmp_path, [build("cube.c", hdf5, *flags.split())]).paths() == ["/cube"]


@each(SERIAL)
def test_cpp_and_an_error_handler_that_throws(tmp_path, hdf5):
    tap = captured(tmp_path, [build("throwing.cpp", hdf5, "-lhdf5_cpp")])
    assert tap.done.stdout == "thrown\nthrown with 1 thread\n" and tap.paths() == ["/g/field", "/after"]


# No compiler at hand reads the Fortran modules of 1.8.
@each(ALL[1:])
def test_fortran(tmp_path, hdf5):
    assert captured(tmp_path, [build("fortran.f90", hdf5, "-lhdf5_fortran")]).paths() == ["/whole", "/inside"]


def test_netcdf(tmp_path):
    assert captured(tmp_path, [build("netcdf.c", None, "-lnetcdf")]).paths().count("/temp") == 9


def test_debians_h5py(tmp_path):
    source = "import h5py, numpy; h5py.File('a.h5', 'w')['x'] = numpy.arange(1, 9)"
    assert captured(tmp_path, ["/usr/bin/python3", "-c", source]).paths() == ["/x"]


THREE_WHEELS = """
import netCDF4, tables
a, b, c = h5py.File("a.h5", "w"), netCDF4.Dataset("b.nc", "w"), tables.open_file("c.h5", "w")
b.createDimension("n", 4)
sets = a.create_dataset("a", (4,), "f8"), b.createVariable("b", "f8", "n"), c.create_carray("/", "c", obj=np.zeros(4))
for cell in range(4):
    for n, dataset in enumerate(sets):
        dataset[cell] = 1 + cell + 10 * n
for file in a, b, c: file.close()
print(len({line.split()[-1] for line in open("/proc/self/maps") if "/libhdf5-" in line or "/libhdf5." in line}))
"""


def test_three_copies_with_equal_ids(tmp_path):
    tap = captured(tmp_path, script(THREE_WHEELS))
    assert tap.done.stdout == "3\n" and tap.paths()[-12:] == 4 * ["/a", "/b", "/c"]


def test_ctypes(tmp_path):
    source = f"""
from ctypes import *
h = CDLL({str(V1_10.library)!r})
h.H5open()
for name in "H5Fcreate", "H5Screate_simple", "H5Dcreate2": getattr(h, name).restype = c_long
double, zero = c_long.in_dll(h, "H5T_NATIVE_DOUBLE_g"), c_long(0)
file, space = c_long(h.H5Fcreate(b"c.h5", 2, zero, zero)), c_long(h.H5Screate_simple(1, byref(c_long(3)), None))
dataset = c_long(h.H5Dcreate2(file, b"x", double, space, zero, zero, zero))
h.H5Dwrite(dataset, double, zero, zero, zero, (c_double * 3)(1, 2, 3))
"""
    assert captured(tmp_path, ["/usr/bin/python3", "-c", source]).paths() == ["/x"]


@each([V1_8, V1_10, V2])
@pytest.mark.parametrize("how", [os.RTLD_LAZY, os.RTLD_NOW | os.RTLD_GLOBAL, os.RTLD_NOW | os.RTLD_DEEPBIND])
def test_dlopen(tmp_path, hdf5, how):
    libraries = library(hdf5), library(hdf5, "-fno-plt", "-Wl,-z,now,-Bsymbolic-functions")
    assert captured(tmp_path, loading(how, *libraries)).paths() == ["/a", "/b"]


def test_dlopen_and_dlclose_from_two_threads(tmp_path):
    assert len(captured(tmp_path, loading("cycles", library(V1_8), library(V2))).paths()) == 200


def test_serial_and_parallel_libraries_linked_together(tmp_path):
    libraries = library(V1_10, "-Dcube=serial"), library(V1_10_MPI, "-Dcube=parallel")
    assert captured(tmp_path, [build("both.c", None, *libraries)]).paths() == ["/serial", "/parallel", "/again"]


@each([V1_10, V2])
def test_probing_for_a_function(tmp_path, hdf5):
    tap = captured(tmp_path, [build("probing.c", hdf5)])
    assert tap.done.stdout == ("1 1 1\n" if hdf5 is V2 else "1 0 0\n")


@pytest.mark.parametrize("command", [["bash", "-c", "ls / | wc -l"], [*V1_10_MPI.mpiexec, "-n", 2, "true"]])
def test_programs_without_hdf5(tmp_path, command):
    env = {"LD_BIND_NOW": 1, "H5SHIM_DEBUG": "nonsense"}
    assert unharmed(tmp_path, command, env=env).summary == "the job waited 0.000 s for sinks\n"


@pytest.mark.parametrize("order", [1, -1])
def test_a_second_interposer(tmp_path, order):
    preload = [SHIM, build("interposer.c", None, "-shared")][::order]
    tap = tapped(tmp_path, [build("cube.c")], env={"LD_PRELOAD": ":".join(map(str, preload))})
    assert tap.done.stdout == "interposed\n" and tap.paths() == ["/cube"]


def test_more_copies_than_thunks(tmp_path):
    copies = []
    for n in range(10):
        # Each library asks for its copy by another name of the same length.
        old, new = b"libhdf5_serial.so.103", b"libhdf5_serial.so.%03d" % n
        (tmp_path / new.decode()).write_bytes(V1_10.library.read_bytes().replace(old, new))
        copies.append(tmp_path / f"user{n}.so")
        copies[-1].write_bytes(library(V1_10, "-Wl,--as-needed").read_bytes().replace(old, new))
    tap = tapped(tmp_path, loading(os.RTLD_NOW, *copies), env={"LD_LIBRARY_PATH": tmp_path})
    assert tap.paths() == [f"/{name}" for name in "abcdefgh"] and (tmp_path / "j.h5").exists()
    assert tap.done.stderr.count("more than 8 copies of HDF5") == 1


def test_mprotect_refused(tmp_path):
    env = {"LD_PRELOAD": f"{build('interposer.c', None, '-shared', '-DREFUSE')}:{SHIM}"}
    for n, command in enumerate([[build("cube.c")], loading(os.RTLD_NOW, library()), script(THREE_WHEELS)]):
        check_captured(tapped(tmp_path / str(n), command, env=env), tmp_path / str(n))


def test_a_profiled_program_that_loads_hdf5_later(tmp_path):
    tap = unharmed(tmp_path, loading(os.RTLD_NOW, library(), flags=("-pg", "-rdynamic")))
    assert (tap.folder / "gmon.out").exists()


def test_the_shim_needs_only_libc_and_exports_only_hooks():
    needed = re.findall(r"NEEDED.*\[(.*)\]", call("readelf", "-d", SHIM).stdout)
    assert {"libc.so.6"} <= set(needed) <= {"libc.so.6", "ld-linux-x86-64.so.2"}
    exports = call("nm", "-D", "--defined-only", "-j", SHIM).stdout.split()
    assert [name for name in exports if not name.startswith("H5")] == ["__gmon_start__"]


def test_static_hdf5_is_explained(tmp_path):
    program = tmp_path / "static"
    shutil.copy(build("cube.c", V1_10, V1_10.lib / "libhdf5.a", "-lz", "-lsz", "-lcurl", "-lcrypto", "-s"), program)
    assert "-shlib" in call(H5SHIM, "run", "--sink", "stats:-", "--", program, cwd=tmp_path).stderr
    assert re.search(r"HDF5 1\.10\.\d+, serial, static.*-shlib", call(H5SHIM, "doctor", program, status=1).stdout, re.S)
