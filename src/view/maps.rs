//! The page's colour maps.

use colorous::{BLUES, Gradient, ORANGES};

/// The colour of zero in `ice-fire`.
const NIGHT: [u8; 3] = [13, 15, 21];
/// The colour in which the ends of `cyclic` meet.
const DUSK: [u8; 3] = [48, 20, 56];

/// Each map's name, and its 256 RGB triples from low to high.
pub fn tables() -> Vec<(&'static str, Vec<u8>)> {
    let table = |colour: &dyn Fn(f64) -> [u8; 3]| (0..=255).flat_map(|at| colour(f64::from(at) / 255.0)).collect();
    let forwards = |map: Gradient| table(&|at| map.eval_continuous(at).into_array());
    let backwards = |map: Gradient| table(&|at| map.eval_continuous(1.0 - at).into_array());
    vec![
        ("viridis", forwards(colorous::VIRIDIS)),
        ("inferno", forwards(colorous::INFERNO)),
        ("magma", forwards(colorous::MAGMA)),
        ("plasma", forwards(colorous::PLASMA)),
        ("cividis", forwards(colorous::CIVIDIS)),
        ("grey", backwards(colorous::GREYS)),
        ("blue-red", backwards(colorous::RED_BLUE)),
        ("ice-fire", table(&ice_fire)),
        ("purple-orange", forwards(colorous::PURPLE_ORANGE)),
        ("cyclic", table(&cyclic)),
    ]
}

/// A diverging map for a dark page: it is darkest in the middle, and grows lighter to either side.
fn ice_fire(at: f64) -> [u8; 3] {
    let away = (2.0 * at - 1.0).abs();
    let hue = if at < 0.5 { BLUES } else { ORANGES }.eval_continuous((1.0 - 0.85 * away).min(0.72)).into_array();
    blend(NIGHT, hue, (away / 0.33).min(1.0).powf(0.85))
}

/// A map for angles. Unlike a rainbow it has no false edges: it darkens steadily from the middle to where its ends meet.
fn cyclic(at: f64) -> [u8; 3] {
    let hue = colorous::RED_BLUE.eval_continuous(1.0 - at).into_array();
    blend(DUSK, hue, (at.min(1.0 - at) / 0.15).min(1.0))
}

fn blend(from: [u8; 3], to: [u8; 3], share: f64) -> [u8; 3] {
    std::array::from_fn(|part| (f64::from(from[part]) * (1.0 - share) + f64::from(to[part]) * share) as u8)
}
