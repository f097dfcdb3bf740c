//! `h5shim ls`: the feeds that have a hub, and those whose jobs are waiting for one.

use crate::engine::Status;
use crate::hub::{Client, list_feeds};
use anyhow::Result;
use h5shim_feed::{printable, text};
use memchr::memmem;
use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// The feed and the command of a process of this user's that has the shim and an HDF5 loaded.
fn preloaded(process: &Path) -> Option<(String, Vec<String>)> {
    (process.metadata().ok()?.uid() == h5shim_feed::socket::user()).then_some(())?;
    (fs::read_link(process.join("ns/net")).ok() == fs::read_link("/proc/self/ns/net").ok()).then_some(())?;
    let maps = fs::read(process.join("maps")).ok()?;
    memmem::find(&maps, b"libh5shim").and(memmem::find(&maps, b"libhdf5"))?;
    let [environment, command] = ["environ", "cmdline"].map(|name| fs::read(process.join(name)).unwrap_or_default());
    let feed = environment
        .split(|&b| b == 0)
        .find_map(|entry| entry.strip_prefix(b"H5SHIM_FEED="))
        .filter(|feed| !feed.is_empty());
    Some((text(feed.unwrap_or(b"default")), command.split(|&b| b == 0).map(text).collect()))
}

pub fn run() -> Result<i32> {
    let mut feeds: BTreeMap<String, (&str, Status)> = BTreeMap::new();
    let processes = fs::read_dir("/proc")?
        .flatten()
        .filter(|entry| entry.file_name().to_str().is_some_and(|name| name.parse::<u32>().is_ok()));
    for (feed, command) in processes.filter_map(|process| preloaded(&process.path())) {
        feeds.entry(feed).or_insert(("none", Status { command, ..Status::default() })).1.writers += 1;
    }
    for feed in list_feeds()? {
        match Client::join(&feed).and_then(|client| client.map(|client| client.status()).transpose()) {
            Ok(Some(status)) => drop(feeds.insert(feed, ("running", status))),
            Ok(None) => {}
            Err(_) => feeds.entry(feed).or_default().0 = "stalled",
        }
    }
    if feeds.is_empty() {
        crate::say!("you have no feeds on this machine");
        return Ok(0);
    }
    let width = feeds.keys().map(|feed| feed.chars().count()).max().unwrap_or(0).max(4);
    let mut table = format!("{:width$}  HUB      WRITERS  FIELDS  FRAMES  COMMAND\n", "FEED");
    for (feed, (hub, Status { writers, fields, frames, command })) in feeds {
        let command: String = printable(command.join(" ").trim_end()).chars().take(80).collect();
        table += &format!("{:width$}  {hub:7}  {writers:7}  {fields:6}  {frames:6}  {command}\n", printable(&feed));
    }
    super::print(table.as_bytes())
}
