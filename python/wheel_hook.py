"""Compiles the project for a wheel, and lays out the module, the native command, the shim and the C header in it."""

import json
import os
import shutil
import subprocess
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

PACKAGES = ["h5shim", "h5shim-preload", "h5shim-python"]


def build(root: str, glibc: str | None) -> dict[str, str]:
    """The path of each file that cargo made, by its name."""
    if not shutil.which("cargo"):
        raise RuntimeError("building h5shim needs Rust's cargo on PATH (see rustup.rs); a released wheel does not")
    action = ["zigbuild", f"--target=x86_64-unknown-linux-gnu.{glibc}"] if glibc else ["build"]
    options = ["--release", "--locked", "--message-format=json-render-diagnostics"]
    output = subprocess.check_output(["cargo", *action, *options, *(f"--package={p}" for p in PACKAGES)], cwd=root)
    messages = [json.loads(line) for line in output.splitlines() if line.startswith(b"{")]
    return {Path(path).name: path for message in messages for path in message.get("filenames", [])}


class WheelHook(BuildHookInterface[Any]):
    """With H5SHIM_GLIBC=2.17, as `scripts/release` sets it, the wheel is for that glibc and later ones."""

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        """Runs before the wheel is put together."""
        glibc = os.environ.get("H5SHIM_GLIBC")
        built = build(self.root, glibc)
        platform = f"manylinux_{glibc}_x86_64" if glibc else sysconfig.get_platform()
        build_data["tag"] = "cp310-abi3-" + platform.replace("-", "_").replace(".", "_")
        build_data["pure_python"] = False
        build_data["force_include"][built["libpyh5shim.so"]] = "h5shim/_native.abi3.so"
        build_data["shared_scripts"][built["h5shim"]] = "h5shim"
        build_data["shared_data"][built["libh5shim.so"]] = "lib/libh5shim.so"
        build_data["shared_data"]["include/h5shim.h"] = "include/h5shim.h"
