//! Writes one frame as VTK XML image data, or as a rectilinear grid, with its physical values appended raw.

use super::blocks::{Blocks, write_together};
use super::grid::{Grid, Line};
use crate::frame::Frame;
use crate::values::{Scalar, Wide};
use crate::with_type;
use h5shim_feed::DType;
use std::io::{self, IoSlice, Write};

/// The values start at a multiple of this, which lets the kernel copy whole pages.
const PAGE: usize = 4096;
const FOOT: &[u8] = b"\n</AppendedData>\n</VTKFile>\n";

/// Text as the value of an XML attribute.
fn quoted(text: &str) -> String {
    let escape = |letter: char| match letter {
        '&' | '<' | '>' | '"' => format!("&#{};", u32::from(letter)),
        '\0'..' ' | '\u{fffe}' | '\u{ffff}' => "_".into(),
        _ => letter.to_string(),
    };
    text.chars().map(escape).collect()
}

fn joined<T: std::fmt::Debug>(values: impl IntoIterator<Item = T>) -> String {
    values.into_iter().map(|value| format!("{value:?}")).collect::<Vec<_>>().join(" ")
}

/// The type that is written. It is a float wherever a cell may have to be NaN or be unpacked, and VTK has no half.
fn written_type(frame: &Frame) -> DType {
    let packing = &frame.meta.packing;
    match frame.dtype {
        dtype if dtype.is_complex() => dtype,
        _ if is_packed(frame) => DType::F64,
        DType::F16 => DType::F32,
        dtype if dtype.is_float() || (frame.written.is_none() && packing.fill_as(dtype).is_none()) => dtype,
        dtype if dtype.size() <= 2 => DType::F32,
        _ => DType::F64,
    }
}

fn type_name(dtype: DType) -> String {
    match dtype {
        DType::Bool => "UInt8".into(),
        DType::C64 => "Float32".into(),
        DType::C128 => "Float64".into(),
        _ => dtype.name().replace("uint", "UInt").replace("int", "Int").replace("float", "Float"),
    }
}

/// What the file says about the frame besides its values.
fn field_data(frame: &Frame, grid: &Grid) -> String {
    let number = |name: &str, value: f64| {
        format!(
            "<DataArray type=\"Float64\" Name=\"{name}\" NumberOfTuples=\"1\" format=\"ascii\">{value:?}</DataArray>\n"
        )
    };
    let texts = |name: &str, texts: &[&str]| {
        // VTK reads these as `char`s, with a zero after each text.
        let bytes = texts.iter().flat_map(|text| text.bytes().filter(|&byte| byte != 0).chain([0]));
        let (count, bytes) = (texts.len(), joined(bytes.map(|byte| byte as i8)));
        format!("<Array type=\"String\" Name=\"{name}\" NumberOfTuples=\"{count}\" format=\"ascii\">{bytes}</Array>\n")
    };
    let mut labels = frame.labels();
    labels.extend((grid.stride > 1).then_some("strided"));
    let arrays = [
        Some(number("step", frame.step as f64)),
        frame.meta.time.filter(|time| time.is_finite()).map(|time| number("TimeValue", time)),
        Some(texts("axes", &grid.lines.each_ref().map(|line| line.source.as_str()))),
        frame.meta.units.as_ref().map(|units| texts("units", &[units])),
        (!labels.is_empty()).then(|| texts("labels", &labels)),
    ];
    arrays.into_iter().flatten().collect()
}

fn coordinates(line: &Line) -> String {
    let even = || joined((0..line.count).map(|point| line.origin + point as f64 * line.spacing));
    let positions = line.positions.as_ref().map_or_else(even, joined);
    format!("<DataArray type=\"Float64\" format=\"ascii\">{positions}</DataArray>\n")
}

pub fn write(frame: &Frame, grid: &Grid, out: &mut dyn Write) -> io::Result<()> {
    let (dtype, lines, cells) = (written_type(frame), grid.lines.each_ref(), grid.route.cells());
    let extent = joined(lines.iter().flat_map(|line| [0, if cells == 0 { -1 } else { line.count as i64 - 1 }]));
    let (kind, geometry, coordinates) = if grid.is_even() {
        let (origin, spacing) = (joined(lines.map(|line| line.origin)), joined(lines.map(|line| line.spacing)));
        ("ImageData", format!(" Origin=\"{origin}\" Spacing=\"{spacing}\""), String::new())
    } else {
        (
            "RectilinearGrid",
            String::new(),
            format!("<Coordinates>\n{}</Coordinates>\n", lines.map(coordinates).concat()),
        )
    };
    let (name, type_name, field_data) = (quoted(&frame.field.name), type_name(dtype), field_data(frame, grid));
    let components = grid.components.max(1) * if dtype.is_complex() { 2 } else { 1 };
    let role = match components {
        1 => format!(" Scalars=\"{name}\""),
        3 => format!(" Vectors=\"{name}\""),
        _ => String::new(),
    };
    let order = if cfg!(target_endian = "little") { "LittleEndian" } else { "BigEndian" };
    let mut head = format!(
        "<?xml version=\"1.0\"?>\n\
         <VTKFile type=\"{kind}\" version=\"1.0\" byte_order=\"{order}\" header_type=\"UInt64\">\n\
         <{kind} WholeExtent=\"{extent}\"{geometry}>\n\
         <FieldData>\n{field_data}</FieldData>\n\
         <Piece Extent=\"{extent}\">\n\
         <PointData{role}>\n\
         <DataArray type=\"{type_name}\" Name=\"{name}\" NumberOfComponents=\"{components}\" \
         format=\"appended\" offset=\"0\"/>\n\
         </PointData>\n{coordinates}</Piece>\n\
         </{kind}>\n\
         <AppendedData encoding=\"raw\">\n"
    )
    .into_bytes();
    let (bytes, mark) = (cells * dtype.size(), 1 + size_of::<u64>());
    if bytes >= 16 * PAGE {
        head.resize((head.len() + mark).next_multiple_of(PAGE) - mark, b' ');
    }
    head.push(b'_');
    head.extend((bytes as u64).to_ne_bytes());
    let is_as_stored = dtype == frame.dtype && frame.written.is_none() && !is_packed(frame);
    let is_plain = is_as_stored && frame.stats.masked == 0;
    if let Some(values) = grid.route.in_one_piece(frame).filter(|_| is_plain) {
        return write_together(out, &mut [&head, values, FOOT].map(IoSlice::new));
    }
    let out = &mut Blocks::new(out, head);
    match dtype {
        _ if is_plain => grid.route.copy(frame, out),
        DType::F32 if is_as_stored => masked::<f32>(frame, grid, out),
        DType::F64 if is_as_stored => masked::<f64>(frame, grid, out),
        DType::C64 => physical::<num_complex::Complex32, num_complex::Complex32>(frame, grid, out),
        DType::C128 => physical::<num_complex::Complex64, num_complex::Complex64>(frame, grid, out),
        DType::F32 => with_type!(frame.dtype, T => physical::<T, f32>(frame, grid, out)),
        _ => with_type!(frame.dtype, T => physical::<T, f64>(frame, grid, out)),
    }?;
    out.write_all(FOOT)?;
    out.flush()
}

fn is_packed(frame: &Frame) -> bool {
    (frame.meta.packing.scale, frame.meta.packing.offset) != (1.0, 0.0)
}

/// Writes floats as they are, but with NaN for the fill value.
fn masked<T: Scalar>(frame: &Frame, grid: &Grid, out: &mut dyn Write) -> io::Result<()> {
    let nan = T::narrow(Wide::Real(f64::NAN));
    let fill = frame.meta.packing.fill_as(frame.dtype).map_or(nan, T::narrow);
    grid.route.convert(&frame.data, move |_, stored: T| if stored == fill { nan } else { stored }, out)
}

/// Writes unpacked values, with NaN for masked and missing cells.
fn physical<T: Scalar, U: Scalar>(frame: &Frame, grid: &Grid, out: &mut dyn Write) -> io::Result<()> {
    let packing = &frame.meta.packing;
    let (scale, offset, nan) = (packing.scale, packing.offset, U::narrow(Wide::Complex(f64::NAN, f64::NAN)));
    let fill = packing.fill_as(frame.dtype).map(T::narrow);
    let unpack = move |stored: T| {
        let wide = stored.widen();
        let value = U::narrow(Wide::Complex(wide.real() * scale + offset, wide.imaginary() * scale));
        if Some(stored) == fill { nan } else { value }
    };
    match &frame.written {
        None => grid.route.convert(&frame.data, move |_, stored| unpack(stored), out),
        Some(mask) => {
            grid.route.convert(&frame.data, |at, stored| if mask.get(at as u64) { unpack(stored) } else { nan }, out)
        }
    }
}
