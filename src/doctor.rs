//! Says which HDF5 a program would use and whether it can be captured, without running the program.

use anyhow::{Context, Result, bail, ensure};
use h5shim_feed::printable;
use memchr::memmem;
use object::{Object, ObjectSection, ObjectSymbol};
use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fmt, fs};

/// It is in every build of HDF5, and survives stripping.
const VERSION_MARK: &[u8] = b"HDF5 library version: ";
const RELINK: &str =
    "link it to the shared library: h5cc -shlib (or h5pcc, h5fc), or -DHDF5_USE_STATIC_LIBRARIES=OFF with CMake";

/// Prints the package and path of each extension module that mentions HDF5, without importing any.
const FIND_MODULES: &str = r#"
import os, sys
seen = set()
for root in filter(os.path.isdir, filter(None, sys.path)):
    for folder, folders, names in os.walk(root):
        folders[:] = [f for f in folders if "." not in f and "-" not in f and f != "__pycache__"]
        for path in (os.path.join(folder, n) for n in sorted(names) if n.endswith(".so")):
            package = os.path.relpath(path, root).split(os.sep)[0].split(".")[0]
            try:
                with open(path, "rb") as module:
                    head = module.read(1 << 22)
                    tail = module.seek(max(0, os.path.getsize(path) - (1 << 20))) and module.read() or b""
            except OSError:
                continue
            if package not in seen and any(m in head or m in tail for m in (b"libhdf5", b"libnetcdf", b"HDF5 library version: ")):
                seen.add(package)
                sys.stdout.buffer.write(os.fsencode(package + "\0" + path + "\0"))
"#;

/// One copy of HDF5 that would be loaded.
struct Finding {
    /// The Python package that loads it.
    user: Option<String>,
    file: PathBuf,
    version: String,
    is_parallel: bool,
    /// It is linked into `file`, where calls to it cannot be intercepted.
    is_static: bool,
}

/// What `h5shim doctor` prints.
pub struct Diagnosis {
    program: PathBuf,
    findings: Vec<Finding>,
    /// Why the shim would not be loaded, or the program not start.
    obstacles: Vec<String>,
    is_python: bool,
}

fn locate(program: &OsStr) -> Result<PathBuf> {
    let is_program = |path: &PathBuf| path.metadata().is_ok_and(|found| found.is_file() && found.mode() & 0o111 != 0);
    let on_path = || env::split_paths(&env::var_os("PATH")?).map(|folder| folder.join(program)).find(is_program);
    let found = if program.as_bytes().contains(&b'/') { None } else { on_path() };
    found
        .or_else(|| Some(program.into()).filter(|path: &PathBuf| path.is_file()))
        .with_context(|| format!("there is no program {}", program.display()))
}

/// The libraries that `ldd` or the dynamic loader lists, and the names of those that it does not find.
fn listed_libraries(command: &mut Command) -> Result<(Vec<PathBuf>, Vec<String>)> {
    let output = command.stdin(Stdio::null()).output().context("cannot run ldd")?;
    let (mut found, mut missing) = (Vec::new(), Vec::new());
    for line in String::from_utf8_lossy(&output.stdout).lines().map(str::trim) {
        match (line.strip_suffix(" => not found"), line.rsplit_once(" (0x")) {
            (Some(name), _) => missing.push(name.into()),
            (_, Some((entry, _))) => found.push(entry.split_once(" => ").map_or(entry, |(_, path)| path).into()),
            _ => {}
        }
    }
    Ok((found, missing))
}

fn libraries(file: &Path) -> Result<(Vec<PathBuf>, Vec<String>)> {
    listed_libraries(Command::new("ldd").arg(std::path::absolute(file)?).env_remove("LD_PRELOAD"))
}

fn defines(elf: &object::File, name: &str) -> bool {
    elf.dynamic_symbols().any(|symbol| !symbol.is_undefined() && symbol.name() == Ok(name))
}

/// The HDF5 inside one file.
fn inspect(file: &Path, user: Option<&str>, is_program: bool) -> Option<Finding> {
    let bytes = fs::read(file).ok()?;
    let digits = |at: usize| {
        bytes[at + VERSION_MARK.len()..]
            .iter()
            .take_while(|b| b.is_ascii_digit() || **b == b'.')
            .map(|&b| char::from(b))
            .collect()
    };
    let elf = object::File::parse(&*bytes).ok()?;
    let is_shared = !is_program && defines(&elf, "H5Dwrite") && defines(&elf, "H5T_NATIVE_DOUBLE_g");
    let version = memmem::find_iter(&bytes, VERSION_MARK).map(digits).find(|version: &String| !version.is_empty());
    // A program may quote the version that it was built for, and still call a shared library.
    let imports = elf.dynamic_symbols().any(|symbol| {
        symbol.is_undefined() && symbol.name().is_ok_and(|name| ["H5open", "H5check_version"].contains(&name))
    });
    let version = version.filter(|_| !imports).or(is_shared.then(|| "of unknown version".into()))?;
    let is_parallel =
        memmem::find(&bytes, b"H5Pset_fapl_mpio").is_some() && memmem::find(&bytes, b"MPI_File_open").is_some();
    Some(Finding { user: user.map(String::from), file: file.into(), version, is_parallel, is_static: !is_shared })
}

/// The interpreter that a script's first line names.
fn interpreter(script: &Path) -> Option<OsString> {
    let mut head = Vec::new();
    fs::File::open(script).ok()?.take(512).read_to_end(&mut head).ok()?;
    let Some(line) = head.strip_prefix(b"#!") else { return (script.extension()? == "py").then(|| "python3".into()) };
    let mut words = line.split(|&b| b == b'\n').next()?.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
    let word = words.find(|word| !word.ends_with(b"/env") && !word.starts_with(b"-") && !word.contains(&b'='))?;
    Some(OsStr::from_bytes(word).into())
}

pub fn examine(program: &OsStr) -> Result<Diagnosis> {
    let is_python = |path: &Path| path.file_name().is_some_and(|name| name.as_bytes().starts_with(b"python"));
    let mut program = locate(program)?;
    // A script called python, such as pyenv's, is asked as it is.
    if let Some(interpreter) = interpreter(&program).filter(|_| !is_python(&program)) {
        program = locate(&interpreter).with_context(|| format!("{} is a script", program.display()))?;
    }
    let mut diagnosis = Diagnosis {
        is_python: is_python(&program),
        program: program.clone(),
        findings: Vec::new(),
        obstacles: Vec::new(),
    };
    if diagnosis.is_python {
        let output = Command::new(std::path::absolute(&program)?)
            .args(["-c", FIND_MODULES])
            .env_remove("LD_PRELOAD")
            .stdin(Stdio::null())
            .output()?;
        ensure!(
            output.status.success(),
            "{} cannot list its packages: {}",
            program.display(),
            String::from_utf8_lossy(&output.stderr)
        );
        let words: Vec<&[u8]> = output.stdout.split(|&b| b == 0).collect();
        for [package, module] in words.as_chunks().0 {
            diagnosis.add(Path::new(OsStr::from_bytes(module)), Some(&h5shim_feed::text(package)))?;
        }
        return Ok(diagnosis);
    }
    let bytes = fs::read(&program).with_context(|| format!("cannot read {}", program.display()))?;
    let Ok(elf) = object::File::parse(&*bytes) else {
        bail!("{} is neither a Linux program nor a script with a #! line", program.display())
    };
    if elf.architecture() != object::Architecture::X86_64 {
        diagnosis.obstacles.push("it is not an x86-64 program, which is all that the shim supports".into());
    }
    match elf.section_by_name(".interp").and_then(|section| section.data().ok()) {
        None if elf.dynamic_symbols().count() <= 1 => {
            diagnosis.obstacles.push("it is fully static, so nothing can be preloaded; link it without -static".into())
        }
        Some(loader) if memmem::find(loader, b"musl").is_some() => {
            diagnosis.obstacles.push("it uses musl, and the shim needs glibc".into())
        }
        _ => {}
    }
    if program.metadata()?.mode() & 0o6000 != 0 {
        diagnosis
            .obstacles
            .push("it is set-user-ID or set-group-ID, so LD_PRELOAD is ignored; run a plain copy".into());
    }
    diagnosis.add(&program, None)?;
    Ok(diagnosis)
}

impl Diagnosis {
    fn add(&mut self, file: &Path, user: Option<&str>) -> Result<()> {
        let (libraries, missing) = libraries(file)?;
        self.findings.extend(inspect(file, user, user.is_none()));
        self.findings
            .extend(libraries.iter().filter_map(|library| inspect(&library.canonicalize().ok()?, user, false)));
        if user.is_none() {
            self.obstacles.extend(
                missing
                    .iter()
                    .map(|name| format!("it needs {name}, which is not found; load its module or set LD_LIBRARY_PATH")),
            );
        }
        Ok(())
    }

    pub fn is_capturable(&self) -> bool {
        self.obstacles.is_empty() && self.findings.iter().any(|finding| !finding.is_static)
    }
}

impl fmt::Display for Diagnosis {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut line = |text: String| writeln!(f, "{}", printable(&text));
        line(self.program.display().to_string())?;
        for Finding { user, file, version, is_parallel, is_static } in &self.findings {
            let (user, kind) = (
                user.as_ref().map_or(String::new(), |user| format!("{user}: ")),
                if *is_parallel { "parallel" } else { "serial" },
            );
            line(format!(
                "  {user}HDF5 {version}, {kind}, {} {}",
                if *is_static { "static in" } else { "shared, from" },
                file.display()
            ))?;
            if *is_static {
                line(format!("    a static HDF5 cannot be captured; {RELINK}"))?;
            }
        }
        self.obstacles.iter().try_for_each(|obstacle| line(format!("  {obstacle}")))?;
        line(match (self.is_capturable(), self.findings.is_empty() && self.obstacles.is_empty()) {
            (true, _) => "It can be captured.".into(),
            (_, true) if self.is_python => "No installed package uses HDF5. Is this the interpreter of the right environment?".into(),
            (_, true) => "It links no HDF5. One that it loads later, or that a program it starts uses, is captured; try `h5shim run`.".into(),
            _ => "It cannot be captured as it is.".into(),
        })
    }
}

/// The likeliest reason that no process of a job came to the hub. Any word may be the program, as after `mpirun`.
pub fn why_nothing(command: &[OsString]) -> String {
    let programs: BTreeSet<PathBuf> = command.iter().take(32).filter_map(|word| locate(word).ok()).collect();
    let is_elf = |path: &&PathBuf| {
        let mut magic = [0; 4];
        fs::File::open(path).and_then(|mut file| file.read_exact(&mut magic)).is_ok() && magic == *b"\x7fELF"
    };
    let is_python = |path: &PathBuf| path.file_name().is_some_and(|name| name.as_bytes().starts_with(b"python"));
    let diagnoses: Vec<Diagnosis> = programs
        .iter()
        .filter(is_elf)
        .filter(|path| !is_python(path))
        .filter_map(|path| examine(path.as_os_str()).ok())
        .collect();
    let statics = diagnoses.iter().flat_map(|diagnosis| &diagnosis.findings).filter(|finding| finding.is_static);
    let statics = statics.map(|finding| format!("{} has a static HDF5; {RELINK}", finding.file.display()));
    let obstacles = diagnoses
        .iter()
        .filter_map(|diagnosis| Some(format!("{}: {}", diagnosis.program.display(), diagnosis.obstacles.first()?)));
    statics.chain(obstacles).next().unwrap_or_else(|| match diagnoses.iter().any(Diagnosis::is_capturable) {
        true => "the job opened no HDF5 file on this machine, or cleared LD_PRELOAD".into(),
        false => "no HDF5 was loaded, or no file was opened with it; `h5shim doctor PROGRAM` can say more".into(),
    })
}

/// Checks that the shim could load a plugin, without running any of it.
pub fn check_plugin(library: &Path) -> Result<()> {
    let mut path = library.to_owned();
    if library.components().count() == 1 {
        let mut loader = Command::new("/bin/true");
        let found = listed_libraries(loader.env("LD_TRACE_LOADED_OBJECTS", "1").env("LD_PRELOAD", library))?.0;
        path = found.into_iter().find(|found| found.ends_with(library)).unwrap_or(path);
    }
    let bytes = fs::read(&path).with_context(|| format!("cannot read the plugin {}", library.display()))?;
    let elf = object::File::parse(&*bytes).ok().filter(|elf| elf.kind() == object::ObjectKind::Dynamic);
    let elf = elf.with_context(|| format!("{} is not a shared library", path.display()))?;
    let exports = ["h5shim_block", "exec", "file", "finish"].iter().any(|name| defines(&elf, name));
    ensure!(exports, "{} exports neither h5shim_block nor exec (in C++, declare it extern \"C\")", path.display());
    let missing = libraries(&path)?.1;
    ensure!(missing.is_empty(), "{} needs {}, which is not found", path.display(), missing.join(", "));
    Ok(())
}
