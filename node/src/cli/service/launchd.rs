//! A launchd agent.

use std::path::{Path, PathBuf};

use super::{Launch, Manager, Result, call, xml_text};

const LABEL: &str = "brownian.node";

pub struct Launchd;

/// The user's login session.
fn domain() -> String {
    #[cfg(unix)]
    let user = rustix::process::getuid().as_raw();
    #[cfg(not(unix))]
    let user = 0;
    format!("gui/{user}")
}

fn string(text: &str) -> String {
    format!("<string>{}</string>", xml_text(text))
}

impl Manager for Launchd {
    fn file(&self, home: &Path) -> PathBuf {
        home.join(format!("Library/LaunchAgents/{LABEL}.plist"))
    }

    fn describe(&self, launch: &Launch, home: &Path) -> Vec<u8> {
        let words: String = [&launch.program].into_iter().chain(&launch.arguments).map(|word| string(word)).collect();
        let log = string(&home.join("Library/Logs/brownian.log").to_string_lossy());
        let list = format!(
            r#"<?xml version="1.0" encoding="UTF-8"?>
<plist version="1.0">
<dict>
  <key>Label</key><string>{LABEL}</string>
  <key>ProgramArguments</key><array>{words}</array>
  <key>RunAtLoad</key><true/>
  <key>KeepAlive</key><dict><key>SuccessfulExit</key><false/></dict>
  <key>ProcessType</key><string>Background</string>
  <key>LowPriorityIO</key><true/>
  <key>Nice</key><integer>20</integer>
  <key>StandardErrorPath</key>{log}
</dict>
</plist>
"#
        );
        list.into()
    }

    fn start(&self, file: &Path) -> Result {
        call("launchctl", &["bootstrap", &domain(), &file.to_string_lossy()])
    }

    fn stop(&self) -> Result {
        let service = format!("{}/{LABEL}", domain());
        let is_loaded = call("launchctl", &["print", &service]).is_ok();
        if is_loaded { call("launchctl", &["bootout", &service]) } else { Ok(()) }
    }
}
