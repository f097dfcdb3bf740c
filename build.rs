//! Builds the shim for the library to embed, since `cargo install` copies no shared library.

use std::hash::{DefaultHasher, Hasher};
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

fn main() {
    let variable = |name| env::var(name).unwrap_or_else(|_| panic!("cargo sets {name}"));
    let (target, own) = (variable("TARGET"), PathBuf::from(variable("OUT_DIR")));
    // `OUT_DIR` changes with the features and the profile. Outside it, the shim's dependencies are compiled once.
    let folder = own.ancestors().nth(3).unwrap_or(&own).join("embedded");
    let mut cargo = Command::new(variable("CARGO"));
    cargo.args(["build", "--release", "--package", "h5shim-preload", "--target", &target, "--target-dir"]).arg(&folder);
    // Under `cargo clippy` this would lint the shim instead of building it.
    cargo.env_remove("RUSTC_WORKSPACE_WRAPPER");
    assert!(cargo.status().is_ok_and(|status| status.success()), "the shim did not build");

    let shim = own.join("libh5shim.so");
    fs::copy(folder.join(target).join("release/libh5shim.so"), &shim).expect("cargo has built it");
    let mut hasher = DefaultHasher::new();
    hasher.write(&fs::read(&shim).expect("it has just been copied"));
    println!("cargo::rustc-env=H5SHIM_EMBEDDED={}", shim.display());
    println!("cargo::rustc-env=H5SHIM_EMBEDDED_HASH={:016x}", hasher.finish());
    for source in ["shim", "feed"] {
        println!("cargo::rerun-if-changed={source}");
    }
}
