//! Finds and reads the plugin entries: `situ.cfg`, and those that `--plugin` passes on in `H5SHIM_PLUGINS`.

use crate::filter::Pattern;
use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::{env, fs, io};

/// The largest `situ.cfg`.
const LARGEST: u64 = 1 << 20;

/// `GLOB { exec: LIBRARY }`.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub pattern: Pattern,
    pub library: PathBuf,
    /// `FILE:LINE`, or the option, for messages.
    pub origin: String,
}

/// The good entries, and a message for each bad one.
#[derive(Debug, Default)]
pub struct Config {
    pub entries: Vec<Entry>,
    pub errors: Vec<String>,
    /// Files that were found but not trusted.
    pub warnings: Vec<String>,
}

/// Splits off the next token of a line: a brace, a word, or anything in double quotes.
fn token(line: &[u8]) -> Option<(&[u8], &[u8])> {
    let line = line.trim_ascii_start();
    let end = match line.first()? {
        b'#' => return None,
        b'{' | b'}' => 1,
        b'"' => line[1..].iter().position(|&b| b == b'"').map_or(line.len(), |quote| quote + 2),
        _ if line.starts_with(b"exec:") => 5,
        _ => line.iter().position(|b| b.is_ascii_whitespace() || b"{}".contains(b)).unwrap_or(line.len()),
    };
    Some(line.split_at(end))
}

fn unquoted(token: &[u8]) -> Option<&[u8]> {
    match token {
        [b'"', inner @ .., b'"'] => Some(inner),
        [b'"' | b'{' | b'}', ..] => None,
        word => Some(word),
    }
    .filter(|word| !word.is_empty())
}

/// The glob and the library of one entry's tokens.
fn entry<'a>(tokens: &[&'a [u8]]) -> Option<(&'a [u8], &'a [u8])> {
    let [glob, b"{", body @ .., b"}"] = tokens else { return None };
    let library = match body {
        [b"exec:", library] | [b"exec", b":", library] => library,
        [b"exec", library] => library.strip_prefix(b":")?,
        _ => return None,
    };
    Some((unquoted(glob)?, unquoted(library)?))
}

impl Config {
    /// Reads the configuration of a program that starts in `folder`.
    pub fn load(folder: &Path, plugins: &OsStr) -> Config {
        let mut config = Config::default();
        let named = env::var_os("H5SHIM_CONFIG").filter(|name| !name.is_empty());
        let home = env::var_os("HOME").map(|home| Path::new(&home).join(".situ/situ.cfg"));
        let candidates = match &named {
            Some(name) => vec![folder.join(name)],
            None => [Some(folder.join("situ.cfg")), home].into_iter().flatten().collect(),
        };
        for path in candidates {
            match read(&path, named.is_some()) {
                Ok(text) => {
                    config.parse(&text, &path, folder);
                    break;
                }
                Err(error) if named.is_some() => config.errors.push(format!("{}: {error}", path.display())),
                Err(error) if error.kind() == io::ErrorKind::Other => {
                    config.warnings.push(format!("{} is ignored: {error}", path.display()));
                }
                Err(_) => {}
            }
        }
        for plugin in plugins.as_bytes().split(|&b| b == b'\n').filter(|plugin| !plugin.is_empty()) {
            let origin = format!("--plugin {}", crate::text(plugin));
            match plugin.iter().position(|&b| b == b'=').filter(|&at| at + 1 < plugin.len()) {
                Some(at) => config.add(&plugin[..at], &plugin[at + 1..], origin, &[folder]),
                None => config.errors.push(format!("{origin}: expected GLOB=LIBRARY")),
            }
        }
        config
    }

    /// Adds the entries of a file. A bad entry spoils no other.
    pub fn parse(&mut self, text: &[u8], file: &Path, folder: &Path) {
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
        let mut tokens: Vec<(usize, &[u8])> = Vec::new();
        let newline = if text.contains(&b'\n') { b'\n' } else { b'\r' };
        for (number, mut line) in text.split(|&b| b == newline).enumerate() {
            while let Some((word, rest)) = token(line) {
                tokens.push((number + 1, word));
                line = rest;
            }
        }
        let mut rest = &tokens[..];
        while let [(line, _), ..] = rest {
            // An entry ends at its brace, or else where the next one's glob is.
            let ends = |at: usize| {
                rest[at].1 == b"}" || rest.get(at + 2).is_some_and(|next| next.1 == b"{" && rest[at + 1].0 > rest[at].0)
            };
            let (own, later) = rest.split_at((0..rest.len()).find(|&at| ends(at)).map_or(rest.len(), |at| at + 1));
            let origin = format!("{}:{line}", file.display());
            match entry(&own.iter().map(|token| token.1).collect::<Vec<_>>()) {
                Some((glob, library)) => self.add(glob, library, origin, &[file.parent().unwrap_or(folder), folder]),
                None => self.errors.push(format!("{origin}: expected GLOB {{ exec: LIBRARY }}")),
            }
            rest = later;
        }
    }

    /// A library is looked for in `folders`. Failing that, a bare name is left to the dynamic loader.
    fn add(&mut self, glob: &[u8], library: &[u8], origin: String, folders: &[&Path]) {
        let named = Path::new(OsStr::from_bytes(library));
        let named = match (named.strip_prefix("~"), env::var_os("HOME")) {
            (Ok(rest), Some(home)) => Path::new(&home).join(rest),
            _ => named.into(),
        };
        let library = folders.iter().map(|folder| folder.join(&named)).find(|path| path.exists()).unwrap_or(named);
        match crate::text(glob).parse() {
            Ok(pattern) => self.entries.push(Entry { pattern, library, origin }),
            Err(error) => self.errors.push(format!("{origin}: {error}")),
        }
    }
}

/// A file that nobody named loads code into the program, so nobody else may have written it.
fn read(path: &Path, named: bool) -> io::Result<Vec<u8>> {
    let file = fs::File::options().read(true).custom_flags(if named { 0 } else { libc::O_NONBLOCK }).open(path)?;
    let found = file.metadata()?;
    if !named && (![0, crate::socket::user()].contains(&found.uid()) || found.mode() & 0o002 != 0) {
        return Err(io::Error::other("another user owns it, or anybody may write to it; H5SHIM_CONFIG can name it"));
    }
    let mut text = Vec::new();
    if file.take(LARGEST + 1).read_to_end(&mut text)? as u64 > LARGEST {
        return Err(io::Error::other("it is larger than 1 MiB"));
    }
    Ok(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &[u8]) -> (Vec<String>, Vec<String>) {
        let mut config = Config::default();
        config.parse(text, Path::new("situ.cfg"), Path::new("/nowhere"));
        (
            config.entries.iter().map(|entry| format!("{}={}", entry.pattern, entry.library.display())).collect(),
            config.errors,
        )
    }

    #[test]
    fn spacing_line_ends_and_comments_do_not_matter() {
        for text in [
            "e* { exec: ./a.so }\n* { exec: b.so }\n",
            "\u{feff}e*{exec:./a.so}*{exec :b.so}",
            "# two\r\n\r\ne*\r\n{\r\n\texec : \"./a.so\" # one\r\n}\r\n  *  {  exec:  b.so  }  ",
            "# old\re* { exec: ./a.so }\r* { exec: b.so }\r",
        ] {
            assert_eq!(parse(text.as_bytes()), (vec!["e*=./a.so".into(), "*=b.so".into()], vec![]), "{text:?}");
        }
    }

    #[test]
    fn a_bad_entry_is_reported_by_line_and_spoils_no_other() {
        for bad in ["x { exec: a.so", "x { run: a.so }", "x", "x exec: a.so }", "x { exec: }", "x { exec: \"a.so }"] {
            let (entries, errors) = parse(format!("a {{ exec: a.so }}\n{bad}\nb {{ exec: b.so }}").as_bytes());
            assert_eq!(entries, ["a=a.so", "b=b.so"], "{bad}");
            assert_eq!(errors, ["situ.cfg:2: expected GLOB { exec: LIBRARY }"]);
        }
    }

    #[test]
    fn fuzz_any_text_gives_entries_or_errors() {
        let words: [&[u8]; 13] =
            [b"{", b"}", b"exec", b":", b"\"", b"#", b"\n", b"\r", b" ", b"*", b"\xff", b"\0", b"a { exec: b }"];
        for seed in 0..crate::fuzz_rounds() {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut text = (0..rng.usize(0..30)).flat_map(|_| rng.choice(words).unwrap()).copied().collect::<Vec<u8>>();
            text.extend(b"\nlast { exec: last.so }");
            assert_eq!(parse(&text).0.last().unwrap(), "last=last.so", "{}", text.escape_ascii());
        }
    }
}
