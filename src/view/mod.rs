//! The live view: a sink that keeps recent frames, and a server that cuts them up for the page in `viewer/`.

mod api;
mod audience;
mod cells;
mod history;
mod maps;
mod series;
mod server;
mod store;

use crate::event::{Event, Pace, Timing, Wants};
use crate::say;
use crate::sinks::Sink;
use anyhow::{Context, Result};
use audience::Audience;
use bytesize::ByteSize;
use history::Limits;
use parking_lot::Mutex;
use server::Server;
use std::io::Read;
use std::net::{Ipv4Addr, TcpListener};
use std::sync::Arc;
use store::Store;
use tokio::sync::watch;

const DEFAULT_HISTORY: ByteSize = ByteSize::mib(512);

/// The options of the live view.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct ViewOptions {
    /// Serve a live view for the browser, and print its address
    #[arg(long)]
    pub view: bool,
    /// The live view's port on 127.0.0.1 [default: any free one]
    #[arg(long, requires = "view")]
    pub port: Option<u16>,
    /// Memory for the past frames that the live view can go back to [default: 512MiB]
    #[arg(long, requires = "view", value_name = "SIZE")]
    pub history: Option<ByteSize>,
}

/// What the sink and the server share.
struct Shared {
    title: String,
    is_replay: bool,
    store: Mutex<Store>,
    /// Counts the changes to the store.
    version: watch::Sender<u64>,
    audience: Audience,
}

impl Shared {
    fn change(&self, change: impl FnOnce(&mut Store)) {
        change(&mut self.store.lock());
        self.version.send_modify(|version| *version += 1);
    }
}

/// The server. It serves until it is dropped.
pub struct Viewer {
    shared: Arc<Shared>,
    _server: Server,
}

impl Drop for Viewer {
    fn drop(&mut self) {
        let last = *self.shared.version.borrow();
        self.shared.audience.see_out(last);
    }
}

/// Starts the server, if asked to, and prints its address. `title` says what is being watched, and `memory` is the
/// value of `--memory`.
pub fn start(
    options: &ViewOptions,
    title: &str,
    is_replay: bool,
    memory: u64,
) -> Result<Option<(Viewer, Box<dyn Sink>)>> {
    if !options.view {
        return Ok(None);
    }
    let port = options.port.unwrap_or(0);
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))
        .with_context(|| format!("cannot serve the view on port {port} (leave out --port to take any free one)"))?;
    let port = listener.local_addr()?.port();
    let mut token = [0; 16];
    let random = std::fs::File::open("/dev/urandom").and_then(|mut source| source.read_exact(&mut token));
    random.context("cannot read /dev/urandom for the view's token")?;
    let token = u128::from_ne_bytes(token);

    let limits = Limits { heap: options.history.unwrap_or(DEFAULT_HISTORY).as_u64(), pool: memory };
    let shared = Arc::new(Shared {
        title: title.into(),
        is_replay,
        store: Mutex::new(Store::new(limits)),
        version: watch::Sender::new(1),
        audience: Audience::default(),
    });
    let server = Server::start(listener, token, shared.clone()).context("cannot start the view's server")?;
    say!("view at http://127.0.0.1:{port}/?token={token:032x}");
    say!("from another machine, first run: {}", tunnel(port));
    let sink = ViewSink { shared: shared.clone(), copier: cells::Copier::default() };
    Ok(Some((Viewer { shared, _server: server }, Box::new(sink))))
}

/// The command that brings the port to the user's own machine.
fn tunnel(port: u16) -> String {
    let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_else(|_| "THIS_HOST".into());
    let host = host.trim();
    let user = std::env::var("USER").map_or(String::new(), |user| user + "@");
    // A compute node is reached through the node that the job was submitted from.
    let login = ["SLURM_SUBMIT_HOST", "PBS_O_HOST"].into_iter().find_map(|name| std::env::var(name).ok());
    let jump = login.filter(|login| login != host).map_or(String::new(), |login| format!("-J {user}{login} "));
    format!("ssh -N -L {port}:127.0.0.1:{port} {jump}{user}{host}")
}

struct ViewSink {
    shared: Arc<Shared>,
    copier: cells::Copier,
}

impl Sink for ViewSink {
    fn wants(&self) -> Wants {
        Wants { pace: Pace::Latest, frames: Timing::Live, previews: true, downsampled: true, ..Wants::default() }
    }

    fn take(&mut self, event: &Event) -> Result<()> {
        let (frame, skipped) = match event {
            Event::Frame { frame, skipped } => (frame, Some(*skipped)),
            Event::Preview(frame) => (frame, None),
            _ => {
                self.shared.change(|store| store.note(event));
                return Ok(());
            }
        };
        // The copy is made with the store unlocked, so that the page is answered meanwhile.
        let plan = self.shared.store.lock().plan(frame);
        let kept = self.copier.keep(frame, plan);
        self.shared.change(|store| store.add(kept, skipped));
        Ok(())
    }

    fn finish(&mut self, _: &dyn Fn()) -> Result<()> {
        self.shared.change(|store| store.finished = true);
        Ok(())
    }
}
