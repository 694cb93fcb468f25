//! Turns the names that a job chose into names that this machine's files can have.

use std::collections::HashMap;

use model::BlobHash;

/// Names that open a device on Windows, whatever their directory and extension.
const DEVICES: [&str; 6] = ["con", "prn", "aux", "nul", "conin$", "conout$"];
const FORBIDDEN_ON_WINDOWS: &str = r#"<>:"|?*"#;

/// The longest name of one file or directory that common file systems take.
pub const MAX_NAME_BYTES: usize = 255;

/// A relative path that stays inside its directory, and that this platform takes for an ordinary file's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Name(String);

impl Name {
    /// Refuses the same names on every platform. What only Windows forbids becomes `%XX` there.
    pub fn new(name: &str) -> Result<Self, String> {
        let name = relative(name)?;
        Ok(Self(if cfg!(windows) { for_windows(&name) } else { name }))
    }

    /// The name itself or, where it would be refused or is too long, one like it with `%XX` for the offending bytes.
    pub fn escaped(name: &str) -> Self {
        let escape = |part: &str| {
            if part.len() <= MAX_NAME_BYTES && relative(part).is_ok() {
                return part.to_owned();
            }
            let is_plain =
                |byte: u8| byte.is_ascii_alphanumeric() || b"-_ ".contains(&byte) || byte == b'.' && part != "..";
            let spell = |byte: u8| if is_plain(byte) { char::from(byte).into() } else { format!("%{byte:02X}") };
            shortened(part.bytes().map(spell).collect(), part)
        };
        let parts: Vec<_> = parts(name).map(escape).collect();
        let name = if parts.is_empty() { "%".into() } else { parts.join("/") };
        Self(if cfg!(windows) { for_windows(&name) } else { name })
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// The path without its empty parts, if it stays inside its directory.
pub fn relative(name: &str) -> Result<String, String> {
    let parts: Vec<_> = parts(name).collect();
    let fault = if name.starts_with('/') || parts.contains(&"..") {
        "it leads out of the folder"
    } else if parts.is_empty() {
        "it is empty"
    } else if name.contains(|c: char| c.is_control() || c == '\\') {
        "it has a backslash or a control character"
    } else {
        return Ok(parts.join("/"));
    };
    Err(format!("{name:?} cannot be a file's name: {fault}"))
}

fn parts(name: &str) -> impl Iterator<Item = &str> {
    name.split('/').filter(|part| !matches!(*part, "" | "."))
}

/// Cuts a part that is too long, and ends it with a hash of the `original` so that it stays unlike others.
fn shortened(mut part: String, original: &str) -> String {
    if part.len() > MAX_NAME_BYTES {
        part.truncate(part.floor_char_boundary(MAX_NAME_BYTES - 17));
        part += &format!("~{:.16}", BlobHash::of(original.as_bytes()));
    }
    part
}

/// Escapes what Windows would refuse or drop, or take for a drive, a stream or a device. Extensions are kept.
fn for_windows(name: &str) -> String {
    let escape = |part: &str| {
        let spell = |(at, c): (usize, char)| {
            let is_dropped = at + 1 == part.len() && matches!(c, '.' | ' ');
            let offends = FORBIDDEN_ON_WINDOWS.contains(c) || is_dropped || at == 0 && is_device(part);
            if offends { format!("%{:02X}", u32::from(c)) } else { c.into() }
        };
        shortened(part.char_indices().map(spell).collect(), part)
    };
    name.split('/').map(escape).collect::<Vec<_>>().join("/")
}

fn is_device(part: &str) -> bool {
    let stem = part.split('.').next().unwrap_or(part).trim_end().to_ascii_lowercase();
    let port = stem.strip_prefix("com").or(stem.strip_prefix("lpt"));
    DEVICES.contains(&&*stem)
        || port.is_some_and(|number| number.chars().count() == 1 && number.starts_with(char::is_numeric))
}

/// Windows and macOS take names that differ only in case for one, so there all but the first are changed.
pub fn keep_apart<'a>(names: impl Iterator<Item = &'a mut Name>) {
    if cfg!(any(windows, target_os = "macos")) {
        mark_twins(names);
    }
}

/// The mark is a hash of the name, put before its extension.
fn mark_twins<'a>(names: impl Iterator<Item = &'a mut Name>) {
    let mut first_spellings = HashMap::new();
    for Name(name) in names {
        if first_spellings.entry(name.to_uppercase()).or_insert_with(|| name.clone()) != name {
            let (folder, file) = name.split_at(name.rfind('/').map_or(0, |slash| slash + 1));
            let (stem, extension) = file.split_at(file.rfind('.').unwrap_or(file.len()));
            let marked = format!("{stem}~{:.8}{extension}", BlobHash::of(name.as_bytes()));
            *name = format!("{folder}{}", shortened(marked, name));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_stay_inside_the_folder() {
        for name in ["../x", "a/../../x", "/etc/x", "", ".", "./", "..\\x", "a\0b", "a\nb"] {
            assert!(Name::new(name).is_err(), "{name:?}");
        }
        assert_eq!(Name::new("./a//b..c").unwrap().as_str(), "a/b..c");
    }

    #[test]
    fn any_name_can_be_escaped() {
        assert_eq!(Name::escaped("é/a\\b\n.txt").as_str(), "é/a%5Cb%0A.txt");
        assert_eq!(Name::escaped("/../x").as_str(), "%2E%2E/x");
        let [one, other] = ["1", "2"].map(|end| Name::escaped(&("é".repeat(200) + end)));
        assert!(one != other && one.as_str().len() == MAX_NAME_BYTES);
    }

    #[test]
    fn what_windows_forbids_is_escaped_once() {
        for (name, escaped) in [
            ("C:/12:30.csv", "C%3A/12%3A30.csv"),
            (r#"<é>"|?*.txt"#, "%3Cé%3E%22%7C%3F%2A.txt"),
            ("NUL/con.txt/COM1 .tar.gz/lpt²", "%4EUL/%63on.txt/%43OM1 .tar.gz/%6Cpt²"),
            ("a./.. /b ", "a%2E/..%20/b%20"),
            ("console.txt/com.txt/coma/com10/.a b", "console.txt/com.txt/coma/com10/.a b"),
        ] {
            assert_eq!(for_windows(name), escaped);
            assert_eq!(for_windows(escaped), escaped);
        }
        let [one, other] = ["1", "2"].map(|end| for_windows(&("é?".repeat(80) + end)));
        assert!(one != other && one.len() <= MAX_NAME_BYTES);
    }

    #[test]
    fn names_that_differ_only_in_case_are_kept_apart() {
        let mut names = ["d/A.txt", "d/a.txt", "d/A.txt", "d/a.txt", "a.txt"].map(|name| Name(name.into()));
        mark_twins(names.iter_mut());
        let marked = format!("d/a~{:.8}.txt", BlobHash::of(b"d/a.txt"));
        assert_eq!(names.map(|name| name.0), ["d/A.txt", &*marked, "d/A.txt", &*marked, "a.txt"]);
    }
}
