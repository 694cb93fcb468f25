//! Asking the other members whether they are at work, before a command lists them.

use std::time::Duration;

use super::Session;
use crate::daemon::network::{Request, Response};

/// A member that takes longer is listed as it was last heard.
const PATIENCE: Duration = Duration::from_millis(500);

impl Session {
    pub(super) fn refresh_presences(&mut self) -> &mut Self {
        let members = self.handle.ask(|host| Ok(host.network.presences_to_ask_for())).unwrap_or_default();
        let questions = members.into_iter().map(|peer| (peer, Request::AskPresence)).collect();
        let answers = self.handle.survey(questions, PATIENCE);
        self.handle.tell(move |host| {
            for (peer, answer) in answers {
                if let Response::Presence(serial, presence) = answer {
                    host.network.on_presence(peer, serial, presence);
                }
            }
        });
        self
    }
}
