//! The requests for data. `viewer/api.js` has the types of the answers.

use super::cells::{self, Cells, Window};
use super::history::Pin;
use super::store::{MOST_POINTS, Store};
use super::{Shared, maps};
use crate::event::Alert;
use crate::frame::{Axis, Frame, Mark, Part, Samples, Span};
use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use bytes::Bytes;
use serde::Deserialize;
use serde_json::{Value, json};
use std::cmp::Reverse;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// A page hears from the server at least this often.
const LONGEST_WAIT: Duration = Duration::from_secs(2);
/// The most cells in one answer, the most components in a magnitude, and the most rows in the list.
const MOST_CELLS: u64 = 1 << 24;
const MOST_COMPONENTS: u64 = 16;
const MOST_ROWS: usize = 200;
/// An uneven axis that is longer than this is described by every few of its positions.
const MOST_POSITIONS: usize = 4096;
const SPARKLINE_POINTS: usize = 32;

type Refusal = (StatusCode, &'static str);
const NOT_KEPT: Refusal = (StatusCode::GONE, "That step of that field is not in the history.");
const NO_FIT: Refusal = (StatusCode::BAD_REQUEST, "The window must be START:END:MOST for each axis, inside the frame.");
const TOO_MANY: Refusal = (StatusCode::BAD_REQUEST, "Ask for at most 16,777,216 cells and 16 components.");
const THINNED: Refusal =
    (StatusCode::CONFLICT, "This frame was downsampled, and lacks that component. Raise --memory.");

pub fn routes() -> Router<Arc<Shared>> {
    Router::new()
        .route("/news", get(news))
        .route("/state", get(state))
        .route("/fields", get(fields))
        .route("/cells", get(|State(shared), Query(ask)| cut(shared, ask, values)))
        .route("/probe", get(|State(shared), Query(ask)| cut(shared, ask, probe)))
        .route("/maps", get(async || Json(maps::tables())))
}

/// The parameters of all requests; each reads those it needs.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Ask {
    /// The version that the page has drawn.
    since: u64,
    page: u32,
    filter: String,
    field: Option<String>,
    /// The magnitude over the field and its sibling components.
    family: bool,
    step: Option<u64>,
    window: String,
    part: String,
    /// The axis that holds a vector's components, and whether to take the magnitude over it.
    vector: Option<usize>,
    magnitude: bool,
}

impl Ask {
    /// The field asked for, then the others that go into its picture.
    fn fields(&self, store: &Store) -> Option<Vec<usize>> {
        let field = self.field.as_ref().map_or(store.suggested, |name| store.find(name))?;
        let others = store.family(field).into_iter().filter(|&other| self.family && other != field);
        Some([field].into_iter().chain(others).collect())
    }
}

/// Answers with the store's version once it differs from the page's. Nothing is queued for a page that is slow.
async fn news(State(shared): State<Arc<Shared>>, Query(ask): Query<Ask>) -> Json<u64> {
    let waiting = shared.audience.admit(ask.page, ask.since);
    let mut version = shared.version.subscribe();
    let _ = tokio::time::timeout(LONGEST_WAIT, version.wait_for(|&version| version != ask.since)).await;
    waiting.tell();
    Json(*version.borrow())
}

async fn state(State(shared): State<Arc<Shared>>, Query(ask): Query<Ask>) -> Json<Value> {
    let mut store = shared.store.lock();
    let field = ask.fields(&store).map(|fields| {
        let steps: Vec<u64> = store.common_steps(&fields).collect();
        let step = steps.iter().rfind(|&&step| step <= ask.step.unwrap_or(u64::MAX)).or(steps.first()).copied();
        let runs = steps.chunk_by(|a, b| a + 1 == *b).map(|run| [run[0], run[run.len() - 1]]);
        let mut field = row(&store, fields[0]);
        field["kept"] = runs.collect();
        field["family"] = store.family(fields[0]).iter().map(|&f| &store.fields[f].head.field.name[..]).collect();
        field["frame"] = step.and_then(|step| describe(&store, &fields, step)).into();
        store.history.pin(Pin { page: ask.page, fields, step: ask.step.and(step), at: Instant::now() });
        field
    });
    Json(json!({
        "title": shared.title,
        "replay": shared.is_replay,
        "writers": store.writers,
        "finished": store.finished,
        "fields": store.fields.len(),
        "age": store.last_frame.map(|at| at.elapsed().as_secs_f64()),
        "history": store.history.usage(),
        "alerts": store.alert_count,
        "alert": store.last_alert.as_deref().map(alert),
        "field": field,
    }))
}

/// The list of fields, and the statistics and alerts of one over the whole run.
async fn fields(State(shared): State<Arc<Shared>>, Query(ask): Query<Ask>) -> Json<Value> {
    let (store, filter) = (shared.store.lock(), ask.filter.to_lowercase());
    let matches = |&field: &usize| filter.is_empty() || store.fields[field].lower_name.contains(&filter);
    let chosen = ask.fields(&store).map(|fields| fields[0]);
    let mut listed: Vec<usize> = (0..store.fields.len()).filter(matches).collect();
    let count = listed.len();
    listed.sort_by_key(|&field| Reverse(store.fields[field].kind()));
    listed.truncate(MOST_ROWS);
    listed.extend(chosen.filter(|chosen| matches(chosen) && !listed.contains(chosen)));
    let with_points = |field: usize, most: usize| {
        let mut row = row(&store, field);
        row["points"] = json!(store.fields[field].series.points(most));
        row
    };
    Json(json!({
        "matches": count,
        "rows": listed.into_iter().map(|field| with_points(field, SPARKLINE_POINTS)).collect::<Value>(),
        "chosen": chosen.map(|field| with_points(field, MOST_POINTS)),
        "alerts": chosen.iter().flat_map(|&field| store.alerts_of(field)).map(|one| alert(one)).collect::<Value>(),
    }))
}

fn alert(alert: &Alert) -> Value {
    json!({ "field": alert.field, "step": alert.step, "index": alert.index, "message": alert.message })
}

fn row(store: &Store, field: usize) -> Value {
    let entry = &store.fields[field];
    let head = &entry.head;
    json!({
        "name": head.field.name,
        "shape": &head.shape[..],
        "dtype": head.dtype.name(),
        "step": head.step,
        "time": head.meta.time,
        "reading": head.reading.to_string(),
        "labels": head.labels(),
        "skipped": entry.skipped,
        "late": !store.finished && entry.is_late(),
        "age": entry.arrived.elapsed().as_secs_f64(),
        "alerted": !store.alerts_of(field).is_empty(),
    })
}

fn describe(store: &Store, fields: &[usize], step: u64) -> Option<Value> {
    let kept: Vec<_> = fields.iter().map(|&field| store.history.get((field, step))).collect::<Option<_>>()?;
    let strides = &store.cells(fields, step)?[0].strides;
    let Frame { label, place, shape, dtype, stats, meta, .. } = &kept[0].1.head;
    let mut labels: Vec<&str> = kept.iter().flat_map(|(_, kept)| kept.head.labels()).collect();
    labels.extend(strides.iter().any(|&stride| stride > 1).then_some("downsampled"));
    labels.sort();
    labels.dedup();
    let edition: Vec<_> = kept.iter().map(|(serial, kept)| (serial, &kept.head.meta.packing)).collect();
    let axis = |Axis { name, units, origin, spacing, positions }: &Axis| {
        let every = positions.as_ref().map_or(1, |all| all.len().div_ceil(MOST_POSITIONS).max(1));
        let positions = positions.as_ref().map(|all| all.iter().step_by(every).collect::<Vec<_>>());
        json!({ "name": name, "units": units, "origin": origin, "spacing": spacing, "positions": positions, "every": every })
    };
    Some(json!({
        "edition": format!("{edition:?}{strides:?}"),
        "step": step,
        "label": label,
        "file": place.file,
        "path": place.path,
        "shape": &shape[..],
        "strides": &strides[..],
        "dtype": dtype.name(),
        "labels": labels,
        "time": meta.time,
        "timeUnits": meta.time_units,
        "units": meta.units,
        "axes": meta.axes.iter().map(axis).collect::<Value>(),
        "min": stats.min(),
        "max": stats.max(),
        "mean": stats.mean(),
        "nan": stats.nan,
        "inf": stats.inf,
        "masked": stats.masked,
    }))
}

/// One component of what is shown: where its values are, and which of them.
type Source<'a> = (&'a Cells, Vec<Span>);
type Answer = fn(&Ask, &[Source], Samples) -> Response;

/// Takes the cells of a window off the server's own thread, and gives them to `answer`.
async fn cut(shared: Arc<Shared>, ask: Ask, answer: Answer) -> Result<Response, Refusal> {
    // The frame is taken only once the work starts, so that requests that wait keep none alive.
    let work = move || {
        let cells: Option<Vec<Cells>> = {
            let store = shared.store.lock();
            let found = ask.fields(&store).zip(ask.step).and_then(|(fields, step)| store.cells(&fields, step));
            found.map(|cells| cells.into_iter().cloned().collect())
        };
        let cells = cells.ok_or(NOT_KEPT)?;
        let sources = sources(&ask, &cells)?;
        let part = match &ask.part[..] {
            "real" => Part::Real,
            "imaginary" => Part::Imaginary,
            "phase" => Part::Phase,
            _ => Part::Magnitude,
        };
        let mut samples = sources.iter().map(|(cells, spans)| cells.sample(spans, part).ok_or(THINNED));
        let mut sum = samples.next().ok_or(NO_FIT)??;
        for other in samples {
            cells::add_component(&mut sum, &other?);
        }
        Ok(answer(&ask, &sources, sum))
    };
    let failed = (StatusCode::INTERNAL_SERVER_ERROR, "The server failed; see what h5shim printed.");
    tokio::task::spawn_blocking(work).await.map_err(|_| failed)?
}

fn sources<'a>(ask: &Ask, cells: &'a [Cells]) -> Result<Vec<Source<'a>>, Refusal> {
    let window = |text: &str| match text.split(':').map(|n| n.parse().ok()).collect::<Option<Vec<u64>>>()?[..] {
        [index] => Some(Window::at(index)),
        [start, end, most] => Some(Window { start, end, most }),
        _ => None,
    };
    let windows: Vec<Window> = ask.window.split_terminator(',').map(window).collect::<Option<_>>().ok_or(NO_FIT)?;
    let spans = cells[0].spans(&windows).ok_or(NO_FIT)?;
    let mut all = vec![spans.clone()];
    if let Some(axis) = ask.vector {
        let length = *cells[0].shape.get(axis).ok_or(NO_FIT)?;
        if length > MOST_COMPONENTS {
            return Err(TOO_MANY);
        }
        let components = (0..length).filter(|&component| ask.magnitude || component == windows[axis].start);
        all =
            components.map(|component| [&spans[..axis], &[Span::at(component)], &spans[axis + 1..]].concat()).collect();
    }
    if spans.iter().map(|span| span.count).product::<u64>() > MOST_CELLS {
        return Err(TOO_MANY);
    }
    Ok(cells.iter().flat_map(|cells| all.iter().map(move |spans| (cells, spans.clone()))).collect())
}

/// The values as the body, and which cells they are in a header.
fn values(_: &Ask, sources: &[Source], samples: Samples) -> Response {
    struct Words(Vec<u32>);
    impl AsRef<[u8]> for Words {
        fn as_ref(&self) -> &[u8] {
            bytemuck::cast_slice(&self.0)
        }
    }
    let (words, offset, scale) = cells::encode(&samples);
    let span = |span: &Span| json!({ "start": span.start, "count": span.count, "step": span.step });
    let head = json!({ "spans": sources[0].1.iter().map(span).collect::<Value>(), "offset": offset, "scale": scale });
    ([("h5shim-cells", head.to_string())], Bytes::from_owner(Words(words))).into_response()
}

/// The first cell of the window, as exact text.
fn probe(ask: &Ask, sources: &[Source], samples: Samples) -> Response {
    let stored: Vec<String> = sources.iter().map(|(cells, spans)| cells.stored(spans)).collect();
    let frame = &sources[0].0.frame;
    let is_packed = (frame.meta.packing.scale, frame.meta.packing.offset) != (1.0, 0.0);
    let is_derived = is_packed || frame.dtype.is_complex() || ask.magnitude || sources.len() > 1;
    let (value, stored) = match samples.marks[0] {
        Mark::Missing => ("not written".into(), None),
        Mark::Masked => ("masked".into(), Some(stored)),
        Mark::Value if is_derived => (format!("{:?}", samples.values[0]), Some(stored)),
        Mark::Value => (stored.concat(), None),
    };
    let index: Vec<u64> = sources[0].1.iter().map(|span| span.start).collect();
    Json(json!({ "index": index, "value": value, "stored": stored })).into_response()
}
