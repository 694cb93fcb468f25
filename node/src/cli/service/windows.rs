//! A task of Windows's Task Scheduler.

use std::env;
use std::path::{Path, PathBuf};

use super::{Launch, Manager, Result, call, xml_text};

const TASK: &str = "Brownian";

pub struct TaskScheduler;

/// Backslashes count double where a quote follows them.
fn quoted(word: &str) -> String {
    let pieces = word.split('"').map(|piece| format!("{piece}{}", &piece[piece.trim_end_matches('\\').len()..]));
    format!("\"{}\"", pieces.collect::<Vec<_>>().join("\\\""))
}

impl Manager for TaskScheduler {
    fn file(&self, home: &Path) -> PathBuf {
        home.join("AppData").join("Local").join("brownian").join("task.xml")
    }

    fn describe(&self, launch: &Launch, _: &Path) -> Vec<u8> {
        let (program, user) = (xml_text(&launch.program), xml_text(&env::var("USERNAME").unwrap_or_default()));
        let arguments = xml_text(&launch.arguments.iter().map(|word| quoted(word)).collect::<Vec<_>>().join(" "));
        // The node minds the battery itself, and must not be ended after three days. Priority 10 is the idle class.
        let task = format!(
            r#"<?xml version="1.0" encoding="UTF-16"?>
<Task version="1.2" xmlns="http://schemas.microsoft.com/windows/2004/02/mit/task">
  <Triggers><LogonTrigger><UserId>{user}</UserId></LogonTrigger></Triggers>
  <Settings>
    <DisallowStartIfOnBatteries>false</DisallowStartIfOnBatteries>
    <StopIfGoingOnBatteries>false</StopIfGoingOnBatteries>
    <ExecutionTimeLimit>PT0S</ExecutionTimeLimit>
    <Priority>10</Priority>
  </Settings>
  <Actions><Exec><Command>{program}</Command><Arguments>{arguments}</Arguments></Exec></Actions>
</Task>
"#
        );
        format!("\u{feff}{task}").encode_utf16().flat_map(u16::to_le_bytes).collect()
    }

    fn start(&self, file: &Path) -> Result {
        call("schtasks", &["/Create", "/F", "/TN", TASK, "/XML", &file.to_string_lossy()])?;
        call("schtasks", &["/Run", "/TN", TASK])
    }

    fn stop(&self) -> Result {
        call("schtasks", &["/End", "/TN", TASK]).and_then(|()| call("schtasks", &["/Delete", "/F", "/TN", TASK]))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_path_that_ends_in_a_backslash_keeps_its_closing_quote() {
        assert_eq!(super::quoted(r"C:\My Grid\"), r#""C:\My Grid\\""#);
    }
}
