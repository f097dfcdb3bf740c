//! Draws frames. A [`View`] takes the cells to show out of a frame, a [`Scale`] gives them colours, and a [`Painter`]
//! makes the figure. Pictures have one palette of 256 colours, which makes them quick to encode as PNG and as GIF.

mod canvas;
mod figure;
mod history;
mod palette;
mod planes;
mod scale;
mod text;
mod ticks;
mod view;

pub use figure::{Painter, Picture};
pub use history::History;
pub use palette::Colormap;
pub use planes::{Slice, component_axis, direction};
pub use scale::{Extent, Limits, Scale};
pub use view::{View, Viewer};
