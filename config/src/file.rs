//! Changes the settings file, keeping its comments and its order.

use std::path::PathBuf;

use bytesize::ByteSize;
use toml_edit::{DocumentMut, Item, Value};

use crate::{Dirs, Error, Key, Kind, Settings, private, settings};

pub struct SettingsFile {
    path: PathBuf,
    document: DocumentMut,
}

impl SettingsFile {
    /// The file's values are not judged yet, so that a wrong one can be put right.
    pub fn open(dirs: &Dirs) -> Result<Self, Error> {
        // A file that is a link stays one.
        let path = dirs.settings_file.canonicalize().unwrap_or_else(|_| dirs.settings_file.clone());
        match settings::read_text(&path)?.parse::<DocumentMut>() {
            Ok(document) => Ok(Self { path, document }),
            Err(error) => Err(Error::Invalid { path, problem: error.to_string() }),
        }
    }

    /// The value in the form that [`set`](Self::set) takes.
    pub fn get(&self, key: &Key) -> Option<String> {
        self.document.get(key.name)?.as_value().map(as_typed)
    }

    /// With no text, the default holds again.
    pub fn set(&mut self, key: &Key, text: Option<&str>) -> Result<(), Error> {
        let Some(text) = text.map(str::trim).filter(|text| !text.is_empty()) else {
            self.document.remove(key.name);
            return Ok(());
        };
        let mut value = parse(key, text).map_err(Error::Value)?;
        // Judged alone, so that the message is about what was typed and names no line of the file.
        let mut alone = DocumentMut::new();
        alone.insert(key.name, Item::Value(value.clone()));
        let settings = toml::from_str::<Settings>(&alone.to_string());
        let settings = settings.map_err(|error| format!("{}: {}", key.name, error.message()));
        settings.and_then(|settings| settings.validate()).map_err(Error::Value)?;
        if let Some(old) = self.document.get(key.name).and_then(Item::as_value) {
            *value.decor_mut() = old.decor().clone();
        }
        self.document[key.name] = Item::Value(value);
        Ok(())
    }

    /// Writes the file, unless a node could not start with it.
    pub fn save(&self) -> Result<(), Error> {
        let text = self.document.to_string();
        Settings::parse(&text).map_err(|problem| Error::Invalid { path: self.path.clone(), problem })?;
        self.path.parent().map_or(Ok(()), private::create_dir)?;
        private::write(&self.path, text.as_bytes())
    }
}

fn as_typed(value: &Value) -> String {
    match value {
        Value::String(text) => text.value().clone(),
        Value::Array(values) => values.iter().map(as_typed).collect::<Vec<_>>().join(" "),
        other => other.clone().decorated("", "").to_string(),
    }
}

fn parse(key: &Key, text: &str) -> Result<Value, String> {
    let wants = |what: &str| format!("{} takes {what}, not `{text}`", key.name);
    Ok(match key.kind {
        Kind::Text => text.into(),
        Kind::Size | Kind::Rate => {
            let size = if key.kind == Kind::Rate { text.trim_end_matches("/s").trim_end() } else { text };
            match size.parse::<ByteSize>() {
                Ok(ByteSize(0)) => {
                    return Err(format!(
                        "{} cannot be 0; `pause` stops all work, and an empty value is the default",
                        key.name
                    ));
                }
                // Networks are sold in megabits, which are written `Mb`.
                Ok(_)
                    if key.kind == Kind::Rate
                        && size != text
                        && size.contains(char::is_uppercase)
                        && size.ends_with('b') =>
                {
                    return Err(wants("bytes a second, such as 2 MB/s (8 Mb/s is 1 MB/s)"));
                }
                Ok(_) if size.ends_with(char::is_alphabetic) => size.into(),
                _ if key.kind == Kind::Rate => return Err(wants("bytes a second with a unit, such as 2 MB/s")),
                _ => return Err(wants("a size with a unit, such as 2 GB")),
            }
        }
        Kind::Number if key.name == "dashboard-port" && text.parse::<u16>().is_err() => {
            return Err(wants("a port, up to 65535"));
        }
        Kind::Number => i64::from(text.parse::<u32>().map_err(|_| wants("a whole number"))?).into(),
        Kind::Switch => match &text.to_lowercase()[..] {
            "true" | "yes" | "on" | "1" => true.into(),
            "false" | "no" | "off" | "0" => false.into(),
            _ => return Err(wants("true or false")),
        },
        Kind::Addresses => text.split([' ', ',']).filter(|address| !address.is_empty()).collect(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn change(dirs: &Dirs, key: &str, text: Option<&str>) -> Result<(), Error> {
        let mut file = SettingsFile::open(dirs)?;
        file.set(Key::find(key).unwrap(), text).and_then(|()| file.save())
    }

    #[test]
    fn a_change_keeps_comments_and_a_wrong_one_changes_nothing() {
        let dir = tempfile::tempdir().unwrap();
        let dirs = Dirs::within(dir.path().into());
        std::fs::write(&dirs.settings_file, "\u{feff}# Mine\nthreads = 3 # of 8\nmdns = false\n").unwrap();
        change(&dirs, "Cores", Some("5")).unwrap();
        change(&dirs, "on_battery", Some("Yes")).unwrap();
        change(&dirs, "bandwidth", Some("2 MB/s")).unwrap();
        change(&dirs, "mdns", None).unwrap();
        for (key, text, cause) in [
            ("disk", "20", "with a unit"),
            ("memory", "1 MB", "at least 256 MB"),
            ("threads", "-1", "whole number"),
            ("always", "maybe", "true or false"),
            ("idle-after", "soon", "such as \"5m\""),
            ("hours", "9am-5pm", "24-hour"),
            ("listen", "localhost:80", "not an address"),
            ("dashboard-port", "70000", "up to 65535"),
            ("disk", "0", "cannot be 0"),
            ("disk", "0 GB", "cannot be 0"),
            ("disk", "lots", "such as 2 GB, not `lots`"),
            ("disk", "2 GB/s", "such as 2 GB"),
            ("bandwidth", "20 Mbps", "such as 2 MB/s"),
            ("bandwidth", "20 Mb/s", "8 Mb/s is 1 MB/s"),
        ] {
            let problem = change(&dirs, key, Some(text)).unwrap_err().to_string();
            assert!(problem.contains(cause), "{key}: {problem}");
        }
        let text = std::fs::read_to_string(&dirs.settings_file).unwrap();
        assert_eq!(
            text.trim_start_matches('\u{feff}'),
            "# Mine\nthreads = 5 # of 8\non-battery = true\nbandwidth = \"2 MB\"\n"
        );
    }

    #[test]
    fn the_keys_are_those_of_the_settings() {
        let problem = Settings::parse("unknown = 1").unwrap_err();
        let mut fields: Vec<_> = problem.split_once("one of").unwrap().1.split('`').skip(1).step_by(2).collect();
        let mut keys: Vec<_> = Key::all().map(|key| key.name).collect();
        fields.sort_unstable();
        keys.sort_unstable();
        assert_eq!(keys, fields);
    }
}
