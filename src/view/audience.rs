//! Which pages are open and how far each has drawn, so that the exit can wait for their last frame.

use parking_lot::{Condvar, Mutex};
use std::collections::HashMap;
use std::time::{Duration, Instant};

/// The time that a page has to fetch and draw its news: several round trips through a tunnel, on a busy laptop.
const PATIENCE: Duration = Duration::from_secs(10);

struct Page {
    /// The version of the store that it has drawn.
    drawn: u64,
    /// When it last had news. `None` while it waits for some.
    told: Option<Instant>,
}

impl Page {
    fn expiry(&self, now: Instant) -> Instant {
        self.told.unwrap_or(now) + PATIENCE
    }
}

#[derive(Default)]
pub struct Audience {
    pages: Mutex<HashMap<u32, Page>>,
    changed: Condvar,
}

/// A page's wait for news. If it is dropped before `tell`, the connection has closed, and the page is forgotten.
pub struct Waiting<'a> {
    audience: &'a Audience,
    page: u32,
}

impl Audience {
    pub fn admit(&self, page: u32, drawn: u64) -> Waiting<'_> {
        let (mut pages, now) = (self.pages.lock(), Instant::now());
        pages.retain(|_, page| page.expiry(now) > now);
        pages.insert(page, Page { drawn, told: None });
        self.changed.notify_all();
        Waiting { audience: self, page }
    }

    /// Returns when every page has drawn `version`, or has had its time.
    pub fn see_out(&self, version: u64) {
        let (mut pages, began) = (self.pages.lock(), Instant::now());
        loop {
            let behind = pages.values().filter(|page| page.drawn < version);
            let last = behind.map(|page| page.expiry(began).min(began + PATIENCE)).max();
            if last.is_none_or(|last| self.changed.wait_until(&mut pages, last).timed_out()) {
                return;
            }
        }
    }
}

impl Waiting<'_> {
    pub fn tell(self) {
        self.audience.pages.lock().entry(self.page).and_modify(|page| page.told = Some(Instant::now()));
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.audience.pages.lock().retain(|&id, page| id != self.page || page.told.is_some());
        self.audience.changed.notify_all();
    }
}
