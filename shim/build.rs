//! Link options that keep the shim out of the program's way.

fn main() {
    // A `-pg` program exports a `__gmon_start__` of its own, which must not stand in for the shim's.
    println!("cargo::rustc-link-arg=-Wl,-Bsymbolic");
    // Loading libgcc_s here would pin the system's, and break a later library that needs a newer one.
    println!("cargo::rustc-link-lib=static:+whole-archive,-bundle=gcc_eh");
    println!("cargo::rerun-if-changed=build.rs");
}
