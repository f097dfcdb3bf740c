//! The `h5shim` command.

fn main() {
    std::process::exit(h5shim::cli::main(std::env::args_os()));
}
