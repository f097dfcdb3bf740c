//! The command line.

mod alarm;
mod attach;
mod ls;
mod replay;
mod report;
mod run;
mod signals;
mod watching;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use std::ffi::OsString;
use std::io::Write;

/// The exit status when h5shim itself refuses or fails.
const REFUSED: i32 = 2;

const EXAMPLES: &str = "\
Examples:
  h5shim run --view -- meep ring.ctl
  h5shim run --sink stats:run.jsonl --sink png:pics --alert nan -- mpirun -n 4 ./sim
  LD_PRELOAD=$(h5shim lib) ./sim        and later, in another terminal:
  h5shim attach --view
  h5shim run --record run.mcap -- ./sim && h5shim report run.mcap
  h5shim doctor ./sim";

/// tee for HDF5: stream the arrays that an unmodified simulation writes
#[derive(Parser)]
#[command(name = "h5shim", version, after_help = EXAMPLES, max_term_width = 110)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Start a job and send what it writes to sinks
    Run(run::Run),
    /// Send what a running job writes to sinks, until Ctrl-C; the job goes on
    Attach(attach::Attach),
    /// List your feeds on this machine
    #[command(
        after_help = "Example:\n  h5shim ls        and then, with a name from it:\n  h5shim attach --feed run-4711 --view"
    )]
    Ls,
    /// Send a recording to sinks
    Replay(replay::Replay),
    /// Say where a recorded job spent its time in HDF5, and what to fix
    Report(report::Report),
    /// Say which HDF5 a program would use, and whether it can be captured
    #[command(after_help = "Examples:\n  h5shim doctor ./sim\n  h5shim doctor python3")]
    Doctor {
        /// A program, a script or a Python interpreter
        program: OsString,
        /// Ignored, so that a whole command line can be given
        #[arg(trailing_var_arg = true, allow_hyphen_values = true, hide = true)]
        arguments: Vec<OsString>,
    },
    /// Print the path of the shim, for LD_PRELOAD
    #[command(after_help = "Examples:\n  LD_PRELOAD=$(h5shim lib) ./sim\n  h5shim lib --header > h5shim.h")]
    Lib {
        /// Print the C header for plugins instead
        #[arg(long)]
        header: bool,
    },
    /// Print completions for a shell
    #[command(after_help = "Example:\n  source <(h5shim completions bash)")]
    Completions { shell: clap_complete::Shell },
}

/// Writes to stdout. A reader that has gone, as `head` does, is no error.
fn print(bytes: &[u8]) -> Result<i32> {
    match std::io::stdout().write_all(bytes) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(0),
    }
}

/// Runs a command line, and gives its exit status.
pub fn main(words: impl IntoIterator<Item = OsString>) -> i32 {
    let outcome = match Arguments::parse_from(words).command {
        Command::Run(run) => run.run(),
        Command::Attach(attach) => attach.run(),
        Command::Ls => ls::run(),
        Command::Replay(replay) => replay.run(),
        Command::Report(report) => report.run(),
        Command::Doctor { program, .. } => crate::doctor::examine(&program).and_then(|diagnosis| {
            print(diagnosis.to_string().as_bytes())?;
            Ok(i32::from(!diagnosis.is_capturable()))
        }),
        Command::Lib { header: true } => print(include_bytes!("../../include/h5shim.h")),
        Command::Lib { .. } => {
            crate::launch::shim_path().and_then(|path| print(&[path.as_os_str().as_encoded_bytes(), b"\n"].concat()))
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "h5shim", &mut script);
            print(&script)
        }
    };
    outcome.unwrap_or_else(|error| {
        crate::say!("{error:#}");
        REFUSED
    })
}
