"""Each way to install, tried from a copy of the project that is gone by the time the product runs."""

import os
import re
import shutil
import sys
import sysconfig
import uuid
import zipfile
from contextlib import contextmanager
from pathlib import Path

import pytest
from harness import BUILT, CASES, H5SHIM, ROOT, call, lines

# Only the project's own crates are compiled again, and without optimisation that is quick.
CRATES = ["h5shim", "h5shim-feed", "h5shim-preload", "h5shim-python"]
QUICK = "".join(f"profile.release.package.{name}.opt-level = 0\n" for name in CRATES)
WATCH = """
import h5shim, subprocess, sys
assert h5shim.__file__.startswith(sys.prefix)
with h5shim.run(["meep", "sphere.ctl"], stdout=subprocess.DEVNULL) as job:
    print(sum(frame.array.shape == (32, 24, 20) for frame in job.watch()))
"""


@contextmanager
def checkout(folder):
    """A repository of the working tree's files, and the environment for building it. Both go afterwards."""
    source, target = folder / f"build/source{uuid.uuid4().hex}", folder / "build/target"
    for name in call("git", "ls-files", "-z", "-co", "--exclude-standard", cwd=ROOT).stdout.split("\0")[:-1]:
        if os.path.lexists(ROOT / name):
            (source / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(ROOT / name, source / name, follow_symlinks=False)
    commit = "git init -q && git add -A && git -c user.name=test -c user.email=test@localhost commit -qm test"
    call("sh", "-c", commit, cwd=source)
    # A copy of the compiled dependencies, since other tests are running what is in the original.
    for path in (folder / "build/.cargo", folder / "build/tmp", target / "release"):
        path.mkdir(parents=True)
    call("cp", "-a", *(BUILT / name for name in (".fingerprint", "build", "deps", "embedded")), target / "release")
    (folder / "build/.cargo/config.toml").write_text(QUICK)
    try:
        yield source, {"CARGO_TARGET_DIR": target, "CARGO_INCREMENTAL": 0, "TMPDIR": folder / "build/tmp"}
    finally:
        shutil.rmtree(folder / "build")


def new_python(prefix):
    """An environment that has the tests' packages behind its own, so that nothing is downloaded. Gives its pip."""
    call(sys.executable, "-m", "venv", "--without-pip", prefix)
    (next(prefix.glob("lib/*/site-packages")) / "tests.pth").write_text(sysconfig.get_path("purelib"))
    return [prefix / "bin/python", "-m", "pip", "--isolated"]


def check_main_job(prefix, folder):
    """Returns the shim's path."""
    shutil.copy(CASES / "meep/sphere.ctl", folder)
    command, settings = prefix / "bin/h5shim", {"cwd": folder, "env": {"XDG_CACHE_HOME": folder / "cache"}}
    call(command, "run", "--sink", "stats:stats", "--", "meep", "sphere.ctl", **settings)
    assert [frame["complete"] for frame in lines(folder / "stats")] == [True] * 25
    if (prefix / "bin/python").exists():
        assert call(prefix / "bin/python", "-c", WATCH, **settings).stdout == "25\n"
    shim = Path(call(command, "lib", **settings).stdout.strip())
    traced = call("meep", "sphere.ctl", cwd=folder, env={"LD_PRELOAD": shim, "H5SHIM_DEBUG": "hdf5=+trace"})
    assert "H5Dwrite" in traced.stderr
    return shim


def test_one_wheel_has_everything(tmp_path):
    prefix = tmp_path / "python"
    pip = new_python(prefix)
    with checkout(tmp_path) as (source, env):
        options = ["--no-deps", "--no-build-isolation", "--wheel-dir", tmp_path / "wheels"]
        call(*pip, "wheel", *options, ".", cwd=source, env=env, timeout=550)
    [wheel] = (tmp_path / "wheels").iterdir()
    assert "-cp310-abi3-" in wheel.name
    assert {"h5shim/py.typed", "h5shim/_native.pyi", "h5shim/dask.py"} < set(zipfile.ZipFile(wheel).namelist())
    call(*pip, "install", "--no-index", wheel)
    assert check_main_job(prefix, tmp_path) == prefix / "lib/libh5shim.so"
    call("gcc", "-shared", "-fPIC", f"-I{prefix}/include", ROOT / "examples/plugins/dump.c", cwd=tmp_path)


def test_pip_install_from_git(tmp_path):
    prefix = tmp_path / "python"
    pip = new_python(prefix)
    with checkout(tmp_path) as (source, env):
        call(*pip, "install", "--no-index", "--no-build-isolation", f"git+file://{source}", env=env, timeout=550)
    assert check_main_job(prefix, tmp_path) == prefix / "lib/libh5shim.so"


def test_cargo_install_from_git(tmp_path):
    with checkout(tmp_path) as (source, env):
        options = ["--locked", "--root", tmp_path / "root", "--config", source.parent / ".cargo/config.toml"]
        said = call("cargo", "install", *options, "--git", f"file://{source}", env=env, timeout=550).stderr
    # Cargo keeps clones of its own.
    clones = list(Path(os.environ.get("CARGO_HOME", Path.home() / ".cargo")).glob(f"git/*/{source.name}-*"))
    for clone in clones:
        shutil.rmtree(clone)
    assert clones
    compiled = set(re.findall(r"Compiling (\S+)", said))
    assert compiled == {"h5shim", "h5shim-feed"}, (
        "the dependencies' features differ from the workspace's; see Cargo.toml"
    )
    assert check_main_job(tmp_path / "root", tmp_path).is_relative_to(tmp_path / "cache")


@pytest.mark.parametrize("command", ["", "run", "attach", "replay", "report", "doctor", "completions", "lib", "ls"])
def test_help_has_examples(command):
    assert f"h5shim {command}" in call(H5SHIM, *command.split(), "--help").stdout.partition("\nExample")[2]


def test_completions():
    ask = 'source <("$0" completions bash); COMP_WORDS=(h5shim run --si); COMP_CWORD=2; _h5shim h5shim --si run'
    assert call("bash", "-c", ask + '; echo "${COMPREPLY[@]}"', H5SHIM).stdout == "--sink\n"
    assert all("stop-on-alert" in call(H5SHIM, "completions", shell).stdout for shell in ("zsh", "fish"))
