//! Finds the numbers in an HDF5 datatype, and reads them as native values.
//!
//! Types are classified by query: with copy relocations, libhdf5's own `H5T_NATIVE_*_g` variables stay at -1.

use crate::api::{Id, Library};
use crate::tables::TABLES;
use h5shim_feed::DType;
use smallvec::SmallVec;
use std::ffi::CStr;
use std::sync::Arc;

/// The values of `H5T_class_t`.
pub mod class {
    pub const INTEGER: i64 = 0;
    pub const FLOAT: i64 = 1;
    pub const STRING: i64 = 3;
    pub const BITFIELD: i64 = 4;
    pub const COMPOUND: i64 = 6;
    pub const REFERENCE: i64 = 7;
    pub const ENUM: i64 = 8;
    pub const VLEN: i64 = 9;
    pub const ARRAY: i64 = 10;
    pub const COMPLEX: i64 = 11;
}

/// The most numbers in one cell.
pub const MOST_COLUMNS: usize = 256;
const DEEPEST: usize = 8;

/// The numbers in each cell of a datatype.
#[derive(Clone, Debug, Default)]
pub struct Layout {
    /// Bytes per cell.
    pub size: usize,
    pub columns: SmallVec<[Column; 1]>,
    /// Some of the cell is no number, or is past the limits.
    pub has_more: bool,
}

/// One number in each cell.
#[derive(Clone, Debug)]
pub struct Column {
    /// Empty, unless the type is a compound or an array.
    pub name: String,
    pub offset: usize,
    pub dtype: DType,
    encoding: Encoding,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Encoding {
    size: usize,
    is_big_endian: bool,
    /// Set for a type that the processor does not have.
    bits: Option<Bits>,
}

/// Each field is a position and a width, in bits.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Bits {
    Integer { field: (u32, u32), is_signed: bool },
    Float { sign: u32, exponent: (u32, u32), mantissa: (u32, u32), bias: i32, is_implied: bool },
}

fn member_name(library: &Library, datatype: Id, member: u32) -> Option<String> {
    let name =
        Some(library.H5Tget_member_name(datatype, member)).filter(|&address| address > 0)? as *mut std::ffi::c_void;
    // SAFETY: a C string that HDF5 made with `malloc` for the caller, freed once.
    unsafe {
        let text = h5shim_feed::text(CStr::from_ptr(name.cast()).to_bytes());
        if library.H5free_memory(name) < 0 {
            libc::free(name);
        }
        Some(text)
    }
}

/// An integer or floating-point type.
fn number(library: &Library, datatype: Id, class: i64, size: usize) -> Option<(DType, Encoding)> {
    let order = library.H5Tget_order(datatype);
    (size <= 16 && (size == 1 || order == 0 || order == 1)).then_some(())?;
    let (dtype, bits) = if class == class::FLOAT {
        match (size, library.H5Tget_ebias(datatype)) {
            (2, 15) => (DType::F16, None),
            (4, 127) => (DType::F32, None),
            (8, 1023) => (DType::F64, None),
            (_, bias) => {
                let [mut sign, mut e, mut e_bits, mut m, mut m_bits] = [0; 5];
                (library.H5Tget_fields(datatype, &mut sign, &mut e, &mut e_bits, &mut m, &mut m_bits) >= 0
                    && e_bits < 31)
                    .then_some(())?;
                let (exponent, mantissa) = ((e as u32, e_bits as u32), (m as u32, m_bits as u32));
                let bits = Bits::Float {
                    sign: sign as u32,
                    exponent,
                    mantissa,
                    bias: bias as i32,
                    is_implied: library.H5Tget_norm(datatype) == 0,
                };
                (if m_bits <= 23 && e_bits <= 8 { DType::F32 } else { DType::F64 }, Some(bits))
            }
        }
    } else {
        let is_signed = class == class::INTEGER && library.H5Tget_sign(datatype) > 0;
        let precision =
            u32::try_from(library.H5Tget_precision(datatype)).ok().filter(|bits| (1..=64).contains(bits))?;
        let dtype = DType::ALL[size.min(8).next_power_of_two().ilog2() as usize + if is_signed { 0 } else { 4 }];
        let is_plain = precision as usize == 8 * size && size == dtype.size();
        (
            dtype,
            (!is_plain)
                .then(|| Bits::Integer { field: (library.H5Tget_offset(datatype) as u32, precision), is_signed }),
        )
    };
    Some((dtype, Encoding { size, is_big_endian: order == 1 && size > 1, bits }))
}

/// The complex number that two columns are, if they are one.
fn complex(real: &Column, imaginary_offset: usize) -> Option<Column> {
    let dtype = match real.dtype {
        DType::F32 => DType::C64,
        DType::F64 => DType::C128,
        _ => return None,
    };
    (imaginary_offset == real.offset + real.encoding.size).then(|| Column { dtype, ..real.clone() })
}

impl Layout {
    /// `None` if the id is no datatype.
    #[inline]
    pub fn of(library: &Library, datatype: Id) -> Option<Arc<Layout>> {
        Layout::predefined(library, datatype).or_else(|| Layout::ask(library, datatype))
    }

    /// That of one of HDF5's own types, which nobody can change or close. Only those have no reference of the program's.
    #[inline]
    pub fn predefined(library: &Library, datatype: Id) -> Option<Arc<Layout>> {
        let known = TABLES.lock().of(library).predefined.get(&datatype).cloned();
        known.or_else(|| {
            let layout = (library.H5Iget_ref(datatype) == 0).then(|| Layout::ask(library, datatype))??;
            TABLES.lock().of(library).predefined.insert(datatype, layout.clone());
            Some(layout)
        })
    }

    /// Like [`Layout::of`], for a type that is surely not predefined.
    pub fn ask(library: &Library, datatype: Id) -> Option<Arc<Layout>> {
        let mut layout = Layout::default();
        layout.size = layout.add(library, datatype, "", 0, 0)?;
        Some(Arc::new(layout))
    }

    /// Adds the numbers of a type that lies at `offset` in the cell, and returns its size.
    fn add(&mut self, library: &Library, datatype: Id, name: &str, offset: usize, depth: usize) -> Option<usize> {
        let size = usize::try_from(library.H5Tget_size(datatype)).ok().filter(|&size| size > 0)?;
        let (class, first) = (library.H5Tget_class(datatype), self.columns.len());
        let base = || library.own(library.H5Tget_super(datatype));
        match class {
            _ if depth > DEEPEST || first >= MOST_COLUMNS => {}
            class::INTEGER | class::FLOAT | class::BITFIELD => {
                let found = number(library, datatype, class, size);
                self.columns.extend(found.map(|(dtype, encoding)| Column {
                    name: name.into(),
                    offset,
                    dtype,
                    encoding,
                }));
            }
            class::ENUM => {
                self.add(library, base()?.1, name, offset, depth + 1)?;
                let is_named = |member, name: &str| {
                    member_name(library, datatype, member).is_some_and(|own| own.eq_ignore_ascii_case(name))
                };
                if size == 1 && library.H5Tget_nmembers(datatype) == 2 && is_named(0, "false") && is_named(1, "true") {
                    self.columns.get_mut(first)?.dtype = DType::Bool;
                }
            }
            class::COMPLEX => {
                self.add(library, base()?.1, name, offset, depth + 1)?;
                let real = self.columns.drain(first..).next()?;
                self.columns.extend(complex(&real, offset + size / 2));
            }
            class::ARRAY => {
                let base = base()?;
                let each = usize::try_from(library.H5Tget_size(base.1)).ok()?;
                let len = size.checked_div(each)?;
                for n in 0..if len <= MOST_COLUMNS { len } else { 0 } {
                    self.add(library, base.1, &format!("{name}[{n}]"), offset + n * each, depth + 1)?;
                }
            }
            class::COMPOUND => {
                let mut names = Vec::new();
                for member in 0..u32::try_from(library.H5Tget_nmembers(datatype)).ok()? {
                    let (own, at) =
                        (member_name(library, datatype, member)?, library.H5Tget_member_offset(datatype, member));
                    let datatype = library.own(library.H5Tget_member_type(datatype, member))?;
                    self.add(library, datatype.1, &format!("{name}.{own}"), offset + at as usize, depth + 1)?;
                    names.push(own.to_lowercase());
                }
                if let ([real, imaginary], [a, b]) = (&self.columns[first..], &names[..])
                    && matches!((&**a, &**b), ("r", "i") | ("re", "im") | ("real", "imag" | "imaginary"))
                    && real.encoding == imaginary.encoding
                    && let Some(column) = complex(real, imaginary.offset)
                {
                    self.columns.truncate(first);
                    self.columns.push(Column { name: name.into(), ..column });
                }
            }
            _ => {}
        }
        self.has_more |= self.columns.len() == first;
        Some(size)
    }
}

impl Column {
    /// Whether the bytes in memory are the value.
    pub fn is_native(&self) -> bool {
        !self.encoding.is_big_endian && self.encoding.bits.is_none()
    }

    /// Whether the type has a precision or range that its `dtype` has not.
    pub fn is_unusual(&self) -> bool {
        self.encoding.bits.is_some()
    }

    /// Whether reading a value may round it.
    pub fn rounds(&self) -> bool {
        matches!(self.encoding.bits, Some(Bits::Float { mantissa: (_, 53..), .. }))
    }

    /// Reads this column's value from each of `cells`, which are `size` bytes apart.
    pub fn read(&self, cells: &[u8], size: usize, out: &mut [u8]) {
        fn each<const N: usize>(column: &Column, cells: &[u8], size: usize, out: &mut [u8]) {
            for (out, cell) in out.as_chunks_mut::<N>().0.iter_mut().zip(cells.chunks_exact(size)) {
                out.copy_from_slice(&cell[column.offset..][..N]);
            }
            match (column.encoding.is_big_endian, column.dtype.is_complex()) {
                (true, false) => out.as_chunks_mut::<N>().0.iter_mut().for_each(|value| value.reverse()),
                (true, true) => out.chunks_exact_mut(N / 2).for_each(<[u8]>::reverse),
                (false, _) => {}
            }
        }
        let Some(bits) = self.encoding.bits else {
            return [each::<1>, each::<2>, each::<4>, each::<8>, each::<16>][self.dtype.size().ilog2() as usize](
                self, cells, size, out,
            );
        };
        let parts = if self.dtype.is_complex() { 2 } else { 1 };
        for (out, cell) in out.chunks_exact_mut(self.dtype.size()).zip(cells.chunks_exact(size)) {
            for (out, part) in
                out.chunks_exact_mut(self.dtype.size() / parts).zip(cell[self.offset..].chunks(self.encoding.size))
            {
                let push = |word: u128, &byte: &u8| word << 8 | u128::from(byte);
                bits.decode(
                    if self.encoding.is_big_endian { part.iter().fold(0, push) } else { part.iter().rfold(0, push) },
                    out,
                );
            }
        }
    }
}

impl Bits {
    fn decode(self, word: u128, out: &mut [u8]) {
        let take = |(at, width): (u32, u32)| word >> at & ((1 << width) - 1);
        match self {
            Bits::Integer { field, is_signed } => {
                let unused = 128 - field.1;
                let value = if is_signed { (take(field) << unused) as i128 >> unused } else { take(field) as i128 };
                out.copy_from_slice(&value.to_le_bytes()[..out.len()]);
            }
            Bits::Float { sign, exponent, mantissa, bias, is_implied } => {
                let (power, digits) = (take(exponent) as i32, take(mantissa));
                let fraction = mantissa.1 - u32::from(!is_implied);
                let size = if power == (1 << exponent.1) - 1 {
                    if digits & ((1 << fraction) - 1) == 0 { f64::INFINITY } else { f64::NAN }
                } else {
                    let digits = (digits | u128::from(is_implied && power > 0) << fraction) as f64;
                    let power = (power.max(1) - bias - fraction as i32).clamp(-2000, 2000);
                    digits * 2f64.powi(power / 2) * 2f64.powi(power - power / 2)
                };
                let value = if take((sign, 1)) == 1 { -size } else { size };
                match out.len() {
                    4 => out.copy_from_slice(&(value as f32).to_ne_bytes()),
                    _ => out.copy_from_slice(&value.to_ne_bytes()),
                }
            }
        }
    }
}

/// The value of a float16.
pub fn half(bits: u16) -> f64 {
    let mut value = [0; 8];
    Bits::Float { sign: 15, exponent: (10, 5), mantissa: (0, 10), bias: 15, is_implied: true }
        .decode(bits.into(), &mut value);
    f64::from_ne_bytes(value)
}
