//! Reads the dynamic section of a loaded object: its symbols, their versions, and the slots that hold addresses.

use h5shim_feed::arch::{ADDRESS_RELOCATIONS, PAGE};
use libc::{Elf64_Phdr, Elf64_Sym};
use std::ffi::{CStr, c_int, c_void};
use std::ops::Range;

const DT_PLTRELSZ: u64 = 2;
const DT_HASH: u64 = 4;
const DT_STRTAB: u64 = 5;
const DT_SYMTAB: u64 = 6;
const DT_RELA: u64 = 7;
const DT_RELASZ: u64 = 8;
const DT_JMPREL: u64 = 23;
const DT_GNU_HASH: u64 = 0x6fff_fef5;
const DT_VERSYM: u64 = 0x6fff_fff0;
const DT_RELACOUNT: u64 = 0x6fff_fff9;
const DT_VERDEF: u64 = 0x6fff_fffc;
const DT_VERNEED: u64 = 0x6fff_fffe;
/// In a symbol's version number: this is not the default version.
const HIDDEN: u16 = 0x8000;

/// A loaded object. It is only used during a scan, while the dynamic loader cannot unload it.
pub struct Object {
    pub base: usize,
    pub name: &'static CStr,
    segments: &'static [Elf64_Phdr],
    dynamic: &'static [[u64; 2]],
    symbols: usize,
    strings: usize,
}

/// A place that the dynamic loader fills with a symbol's address.
pub struct Slot {
    pub address: usize,
    pub value: usize,
    pub symbol: usize,
}

/// Reads from the tables of a loaded object.
fn read<T: Copy>(address: usize) -> T {
    // SAFETY: every caller takes the address from tables that the dynamic loader has itself just followed.
    unsafe { (address as *const T).read_unaligned() }
}

/// The objects in load order, and how many have ever been loaded and unloaded. The list is empty if those counts
/// are still `known`.
pub fn objects(known: (u64, u64)) -> (Vec<Object>, (u64, u64)) {
    unsafe extern "C" fn each(info: *mut libc::dl_phdr_info, _: usize, state: *mut c_void) -> c_int {
        // SAFETY: glibc passes a valid entry, and `state` is the tuple below.
        let (info, (objects, counts)) = unsafe { (&*info, &mut *state.cast::<(Vec<Object>, (u64, u64))>()) };
        if objects.is_empty() && std::mem::replace(counts, (info.dlpi_adds, info.dlpi_subs)) == *counts {
            return 1;
        }
        objects.push(Object::new(info));
        0
    }
    let mut state = (Vec::new(), known);
    // SAFETY: the callback gets the state that it expects.
    unsafe { libc::dl_iterate_phdr(Some(each), (&raw mut state).cast()) };
    state
}

impl Object {
    fn new(info: &libc::dl_phdr_info) -> Object {
        let base = info.dlpi_addr as usize;
        // SAFETY: glibc's description of a loaded object.
        let (name, segments) = unsafe {
            (CStr::from_ptr(info.dlpi_name), std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()))
        };
        let dynamic = segments.iter().find(|segment| segment.p_type == libc::PT_DYNAMIC).map_or(&[][..], |segment| {
            let start = base.wrapping_add(segment.p_vaddr as usize);
            let len = (0..).take_while(|n| read::<u64>(start + 16 * n) != 0).count();
            // SAFETY: the dynamic section, up to its closing entry.
            unsafe { std::slice::from_raw_parts(start as *const [u64; 2], len) }
        });
        let object = Object { base, name, segments, dynamic, symbols: 0, strings: 0 };
        Object {
            symbols: object.table(DT_SYMTAB).unwrap_or(0),
            strings: object.table(DT_STRTAB).unwrap_or(0),
            ..object
        }
    }

    fn number(&self, tag: u64) -> Option<usize> {
        self.dynamic.iter().find(|entry| entry[0] == tag).map(|entry| entry[1] as usize)
    }

    /// glibc adds the base to some of these entries and not to others.
    fn table(&self, tag: u64) -> Option<usize> {
        self.number(tag)
            .map(|address| if self.span().contains(&address) { address } else { self.base.wrapping_add(address) })
    }

    fn range(&self, segment: &Elf64_Phdr) -> Range<usize> {
        let start = self.base.wrapping_add(segment.p_vaddr as usize);
        start..start + segment.p_memsz as usize
    }

    /// From its first mapped byte to its last.
    pub fn span(&self) -> Range<usize> {
        let loads = self.segments.iter().filter(|segment| segment.p_type == libc::PT_LOAD).map(|load| self.range(load));
        loads.reduce(|first, last| first.start..last.end).unwrap_or(0..0)
    }

    /// The `PROT_` bits of the page that holds `address`.
    pub fn protection(&self, address: usize) -> c_int {
        let of_type = |kind| self.segments.iter().filter(move |segment| segment.p_type == kind);
        let pages = |range: Range<usize>| range.start / PAGE * PAGE..range.end / PAGE * PAGE;
        if of_type(libc::PT_GNU_RELRO).any(|relro| pages(self.range(relro)).contains(&address)) {
            return libc::PROT_READ;
        }
        let flags =
            of_type(libc::PT_LOAD).find(|load| self.range(load).contains(&address)).map_or(0, |load| load.p_flags);
        let bits = [(libc::PF_R, libc::PROT_READ), (libc::PF_W, libc::PROT_WRITE), (libc::PF_X, libc::PROT_EXEC)];
        bits.iter().filter(|(flag, _)| flags & flag != 0).map(|(_, protection)| protection).sum()
    }

    fn string(&self, offset: u32) -> &'static CStr {
        // SAFETY: an offset into the object's string table.
        unsafe { CStr::from_ptr((self.strings + offset as usize) as *const _) }
    }

    pub fn symbol(&self, index: usize) -> Elf64_Sym {
        read(self.symbols + index * size_of::<Elf64_Sym>())
    }

    pub fn name_of(&self, index: usize) -> &'static [u8] {
        self.string(self.symbol(index).st_name).to_bytes()
    }

    pub fn address_of(&self, index: usize) -> usize {
        self.base.wrapping_add(self.symbol(index).st_value as usize)
    }

    /// Where the symbol's value is kept.
    pub fn value_slot(&self, index: usize) -> usize {
        self.symbols + index * size_of::<Elf64_Sym>() + std::mem::offset_of!(Elf64_Sym, st_value)
    }

    fn version_number(&self, index: usize) -> u16 {
        self.table(DT_VERSYM).map_or(1, |versions| read(versions + 2 * index))
    }

    /// The index of the symbol, if the object defines it.
    pub fn find(&self, name: &str) -> Option<usize> {
        let defines = |&index: &usize| {
            self.symbol(index).st_shndx != 0
                && self.name_of(index) == name.as_bytes()
                && self.version_number(index) & HIDDEN == 0
        };
        let word = |table: usize, n: usize| read::<u32>(table + 4 * n) as usize;
        if let Some(table) = self.table(DT_GNU_HASH) {
            let hash =
                name.bytes().fold(5381u32, |hash, byte| hash.wrapping_mul(33).wrapping_add(byte.into())) as usize;
            let (bucket_count, first, buckets) = (word(table, 0), word(table, 1), table + 16 + 8 * word(table, 2));
            let start = Some(word(buckets, hash.checked_rem(bucket_count)?)).filter(|&start| start >= first.max(1));
            let hash_of = |index: usize| word(buckets, bucket_count + index - first);
            let chain = std::iter::successors(start, |&index| (hash_of(index) & 1 == 0).then_some(index + 1));
            return chain.filter(|&index| hash_of(index) | 1 == hash | 1).find(defines);
        }
        let table = self.table(DT_HASH)?;
        let hash = name.bytes().fold(0usize, |hash, byte| {
            let hash = (hash << 4) + usize::from(byte);
            (hash ^ (hash >> 24 & 0xf0)) & 0x0fff_ffff
        });
        let start = word(table, 2 + hash.checked_rem(word(table, 0))?);
        std::iter::successors(Some(start), |&index| Some(word(table, 2 + word(table, 0) + index)))
            .take_while(|&index| index != 0)
            .find(defines)
    }

    /// The name of the version that a symbol has or asks for.
    pub fn version(&self, index: usize) -> Option<&'static CStr> {
        let number = Some(self.version_number(index) & !HIDDEN).filter(|&number| number > 1)?;
        let follow = |entry: usize, link: usize| entry + read::<u32>(entry + link) as usize;
        let list = move |first, link| {
            std::iter::successors(first, move |&entry| Some(follow(entry, link)).filter(|&next| next != entry))
        };
        // The offsets are those of Elf64_Verdef, Elf64_Verneed and Elf64_Vernaux.
        let defined = list(self.table(DT_VERDEF), 16)
            .find(|&entry| read::<u16>(entry + 4) == number)
            .map(|entry| follow(entry, 12));
        let mut needed = list(self.table(DT_VERNEED), 12).flat_map(|file| list(Some(follow(file, 8)), 12));
        let name = defined.or_else(|| needed.find(|&entry| read::<u16>(entry + 6) == number).map(|entry| entry + 8))?;
        Some(self.string(read(name)))
    }

    /// The slots that hold the address of a symbol.
    pub fn slots(&self) -> impl Iterator<Item = Slot> + '_ {
        // The relative relocations come first and name no symbol.
        let lists = [(DT_RELA, DT_RELASZ, self.number(DT_RELACOUNT).unwrap_or(0)), (DT_JMPREL, DT_PLTRELSZ, 0)];
        let lists = lists
            .into_iter()
            .filter_map(|(table, size, skip)| Some((self.table(table)?, skip..self.number(size)? / 24)));
        lists.flat_map(|(table, entries)| entries.map(move |n| read::<[u64; 2]>(table + 24 * n))).filter_map(
            |[offset, info]| {
                let address = self.base.wrapping_add(offset as usize);
                ADDRESS_RELOCATIONS.contains(&(info as u32)).then(|| Slot {
                    address,
                    value: read(address),
                    symbol: (info >> 32) as usize,
                })
            },
        )
    }
}
