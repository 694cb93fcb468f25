//! Commands that must also reach the volunteers that are linked to other members.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Session;
use crate::control::{MemberInfo, Objection, Revoked};
use crate::daemon::Host;
use crate::daemon::network::{Request, Response, Volunteer};

/// A member that hangs is passed over after this long.
const PATIENCE: Duration = Duration::from_secs(3);

impl Session {
    fn volunteers_elsewhere(&self) -> Result<Vec<Volunteer>, Objection> {
        let keepers = self.handle.ask(|host| Ok(host.network.keepers_up()))?;
        let answers =
            self.handle.survey(keepers.into_iter().map(|peer| (peer, Request::Volunteers)).collect(), PATIENCE);
        let listed = |(_, answer)| if let Response::Volunteers(volunteers) = answer { volunteers } else { Vec::new() };
        Ok(answers.into_iter().flat_map(listed).collect())
    }

    /// Each volunteer is described as the member that saw it last has it.
    pub(super) fn all_members(&self) -> Result<Vec<MemberInfo>, Objection> {
        let elsewhere = self.volunteers_elsewhere()?;
        let (own, credit) = self.handle.ask(|host| Ok((host.members(), host.member.credit())))?;
        let mut members: BTreeMap<_, _> = own.into_iter().map(|member| (member.id, member)).collect();
        for told in elsewhere.into_iter().map(|volunteer| volunteer.info) {
            let known = members.get(&told.id);
            if known
                .is_none_or(|known| known.standing.public && !known.up && (told.up || known.last_seen < told.last_seen))
            {
                let (lapsed, may_revoke) = known.map_or((None, false), |known| (known.lapsed, known.may_revoke));
                let credit = credit.get(&told.id).copied().unwrap_or_default();
                members.insert(
                    told.id,
                    MemberInfo { lapsed: lapsed.or(told.lapsed), may_revoke, credit, is_me: false, ..told },
                );
            }
        }
        Ok(members.into_values().collect())
    }

    pub(super) fn revoke(&self, whom: String) -> Result<Revoked, Objection> {
        let elsewhere = self.volunteers_elsewhere()?;
        let (revoked, home, gate) = self.handle.ask(move |host: &mut Host| {
            host.network.meet_volunteers(elsewhere, &whom);
            Ok((host.network.revoke(&whom)?, host.home.clone(), host.network.gate.clone()))
        })?;
        home.save_roster(&gate).map(|()| revoked).map_err(|error| self.disk_failed(error))
    }
}
