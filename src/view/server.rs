//! The HTTP server: its thread, the page's files, and the checks that keep other users and other sites out.

use super::{Shared, api};
use axum::Router;
use axum::extract::{Query, Request, State};
use axum::http::{HeaderName, HeaderValue, StatusCode, header};
use axum::middleware::{Next, from_fn, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use serde::Deserialize;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;
use std::{io, net, thread};
use tokio::net::TcpListener;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

/// Beyond this the oldest connection is closed, so that idle ones use up neither the hub's descriptors nor the places.
const MOST_CONNECTIONS: usize = 64;
const WORKERS: usize = 2;
/// The simulation comes first when cores are short.
const NICENESS: i32 = 5;

macro_rules! files {
    ($($name:literal)*) => { &[$(($name, include_str!(concat!("../../viewer/", $name)))),*] };
}

const FILES: &[(&str, &str)] = files!(
    "index.html" "icon.svg" "theme.css" "layout.css" "api.js" "colourbar.js" "dom.js" "format.js" "geometry.js"
    "header.js" "inspector.js" "keys.js" "line.js" "list.js" "main.js" "picture.js" "plot.js" "probe.js" "raycast.js"
    "scale.js" "scene.js" "settings.js" "slice.js" "stage.js" "timeline.js" "transfer.js" "volume.js"
);

const HEADERS: [(HeaderName, &str); 5] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    ),
    (header::CACHE_CONTROL, "no-store"),
    (header::REFERRER_POLICY, "no-referrer"),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
];

/// Serves on a thread of its own until it is dropped.
pub struct Server {
    running: Option<(oneshot::Sender<()>, thread::JoinHandle<()>)>,
}

impl Server {
    pub fn start(listener: net::TcpListener, token: u128, shared: Arc<Shared>) -> io::Result<Server> {
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(WORKERS).build()?;
        listener.set_nonblocking(true)?;
        let listener = runtime.block_on(async { TcpListener::from_std(listener) })?;
        let (stop, stopped) = oneshot::channel();
        let thread = thread::Builder::new().name("view".into()).spawn(move || {
            // SAFETY: it takes no pointer. On Linux it changes only this thread and those that it starts.
            unsafe { libc::nice(NICENESS) };
            runtime.spawn(accept(listener, router(token, shared)));
            let _ = runtime.block_on(stopped);
            runtime.shutdown_background();
        })?;
        Ok(Server { running: Some((stop, thread)) })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

async fn accept(listener: TcpListener, router: Router) {
    let mut connections = VecDeque::<JoinHandle<_>>::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let _ = stream.set_nodelay(true);
        connections.retain(|connection| !connection.is_finished());
        if connections.len() == MOST_CONNECTIONS {
            connections.pop_front().inspect(|oldest| oldest.abort());
        }
        let service = TowerToHyperService::new(router.clone());
        connections.push_back(tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service)));
    }
}

fn router(token: u128, shared: Arc<Shared>) -> Router {
    let mut router = Router::new().nest("/api", api::routes().layer(from_fn_with_state(token, check_token)));
    for &(name, text) in FILES {
        let (path, kind) = match name.rsplit('.').next() {
            Some("html") => ("", "text/html; charset=utf-8"),
            Some("css") => (name, "text/css; charset=utf-8"),
            Some("svg") => (name, "image/svg+xml"),
            _ => (name, "text/javascript; charset=utf-8"),
        };
        router = router.route(&format!("/{path}"), get(async move || ([(header::CONTENT_TYPE, kind)], text)));
    }
    router.layer(from_fn(check_site)).with_state(shared)
}

/// Refuses a name that a foreign site has pointed at this machine, and a request that a foreign page has made.
/// The port is free, since a tunnel may change it.
async fn check_site(request: Request, next: Next) -> Response {
    let host = request.headers().get(header::HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
    let name = host.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).map_or(host, |(name, _)| name);
    let is_local = ["127.0.0.1", "localhost", "[::1]"].iter().any(|local| name.eq_ignore_ascii_case(local));
    let is_own = request.headers().get_all(header::ORIGIN).iter().all(|origin| *origin == format!("http://{host}"));
    let mut response = match is_local && is_own {
        true => next.run(request).await,
        false => (StatusCode::FORBIDDEN, "Open the view as 127.0.0.1 or localhost, through ssh -L.").into_response(),
    };
    response.headers_mut().extend(HEADERS.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

#[derive(Deserialize)]
struct Pass {
    token: Option<String>,
}

async fn check_token(State(token): State<u128>, Query(pass): Query<Pass>, request: Request, next: Next) -> Response {
    // Compared as one number, so the time taken does not tell how many digits were right.
    if pass.token.and_then(|given| u128::from_str_radix(&given, 16).ok()) == Some(token) {
        return next.run(request).await;
    }
    (StatusCode::UNAUTHORIZED, "The token is missing or wrong. Open the address that h5shim printed.").into_response()
}
