//! `h5shim attach`: hosts or joins the hub of a job that is running already.

use super::signals::{self, Signals};
use super::watching::{self, LiveOptions, Subject, WatchOptions};
use crate::hub::{Feed, list_feeds};
use crate::say;
use anyhow::Result;
use h5shim_feed::socket::check_name;
use std::time::Duration;

const EXAMPLES: &str = "\
Examples:
  LD_PRELOAD=$(h5shim lib) ./sim        and later, in another terminal:
  h5shim attach --view
  h5shim attach --feed run-4711 --sink png:pics";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Attach {
    /// The feed's name; `h5shim ls` lists them
    #[arg(long, env = "H5SHIM_FEED", default_value = "default", value_parser = check_name)]
    feed: String,
    #[command(flatten)]
    watch: WatchOptions,
    #[command(flatten)]
    live: LiveOptions,
}

impl Attach {
    pub fn run(self) -> Result<i32> {
        let (signals, name) = (Signals::interrupts(), &self.feed);
        let mut feed = Feed::open(name, &self.watch.hub_options(&self.live))?;
        if matches!(feed, Feed::Client(_)) {
            watching::check_client(name, &self.watch, &self.live)?;
        }
        let subject = Subject { title: &format!("feed {name}"), memory: feed.memory(), ..Subject::default() };
        let watching = self.watch.start(&self.live, subject, &|name, wants| feed.subscribe(name, wants))?;
        anyhow::ensure!(
            !watching.session.is_empty(),
            "say what to do with the frames: --view, --sink, --alert or --record"
        );
        say!("attached to the feed '{name}'; Ctrl-C detaches");
        let others: Vec<String> = list_feeds().unwrap_or_default().into_iter().filter(|other| other != name).collect();
        if name == "default" && matches!(feed, Feed::Host(_)) && !others.is_empty() {
            say!("there are other feeds too, for --feed: {}", others.join(", "));
        }

        let mut is_interrupted = false;
        while !is_interrupted && !watching.session.is_finished() {
            is_interrupted = signals.is_interrupted_within(Duration::from_millis(20));
            if let Some(writers) = watching.alarm.take_stop() {
                say!("ending the job with SIGTERM, as --stop-on-alert asks");
                writers.into_iter().for_each(|pid| signals::send(pid, libc::SIGTERM));
            }
        }
        if !is_interrupted && matches!(feed, Feed::Client(_)) {
            say!("the feed's hub has ended");
        }
        let (_, is_well, viewer) = watching.finish(&mut feed, &signals)?;
        watching::linger(viewer.filter(|_| !is_interrupted), &signals);
        Ok(i32::from(!is_well))
    }
}
