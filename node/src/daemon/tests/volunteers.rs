//! Holders of a public ticket, and nodes that have no room.

use std::collections::BTreeSet;

use model::PeerId;
use model::trust::{Distrust, Rights};
use protocol::tiers::{VOLUNTEER_LINKS, attachment_order};

use super::*;
use crate::daemon::network::{Request, Response};

impl Node {
    fn id(&self) -> PeerId {
        self.daemon.as_ref().unwrap().id()
    }

    fn links(&self) -> BTreeSet<PeerId> {
        self.ask().peers().unwrap().iter().map(|peer| peer.id).collect()
    }

    fn links_to_the_first_of(&self, keepers: &[Node]) {
        let order = attachment_order(self.id(), keepers.iter().filter(|node| node.daemon.is_some()).map(Node::id));
        let first = order.into_iter().take(VOLUNTEER_LINKS).collect();
        eventually("a volunteer's links", || self.links() == first);
    }

    fn knows(&self) -> BTreeSet<PeerId> {
        self.ask().members().unwrap().iter().map(|member| member.id).collect()
    }

    fn diagnosis(&self) -> String {
        self.ask()
            .doctor()
            .unwrap()
            .into_iter()
            .flat_map(|finding| [finding.text, finding.advice.unwrap_or_default()])
            .collect()
    }
}

/// Members that may keep, the founder first, which have all met.
fn keepers(count: usize) -> Vec<Node> {
    let mut nodes = vec![Node::new("k0", 0, None)];
    for number in 1..count {
        nodes.push(Node::new(&format!("k{number}"), 0, nodes[0].invite(Terms::default())));
    }
    nodes.iter().for_each(|node| eventually("the keepers to meet", || node.links().len() == count - 1));
    nodes
}

#[test]
fn a_volunteer_links_to_its_first_two_keepers_knows_no_other_volunteer_and_moves_on() {
    let mut keepers = keepers(5);
    let inviter =
        Node::new("inviter", 0, keepers[0].invite(Terms { rights: Rights::WORK | Rights::INVITE, ..Terms::default() }));
    eventually("a confirmed inviter that has met all", || {
        inviter.links().len() == 5 && inviter.ask().invite(Terms::public()).is_ok()
    });
    let ticket = inviter.invite(Terms::public());
    let mut volunteers = ["v0", "v1", "v2"].map(|name| Node::new(name, 0, ticket.clone()));
    let invited: BTreeSet<_> = keepers.iter().chain([&inviter]).map(Node::id).collect();
    for volunteer in &volunteers {
        volunteer.links_to_the_first_of(&keepers);
        assert_eq!(volunteer.knows(), invited.iter().copied().chain([volunteer.id()]).collect());
    }
    for node in keepers.iter().chain(&volunteers) {
        let known = node.daemon.as_ref().unwrap().handle.ask(|host| Ok(host.network.dialable())).unwrap();
        assert!(known.is_subset(&invited), "{} could dial a volunteer", node.settings.name);
    }

    let first = attachment_order(volunteers[0].id(), keepers.iter().map(Node::id))[0];
    let first = keepers.iter().position(|keeper| keeper.id() == first).unwrap();
    keepers[first].stop();
    eventually("another link", || {
        volunteers[0].links().len() == VOLUNTEER_LINKS
            && volunteers[0]
                .links()
                .iter()
                .all(|id| keepers.iter().any(|keeper| keeper.daemon.as_ref().is_some_and(|it| it.id() == *id)))
    });
    keepers[first].start(None);
    drop(inviter);
    volunteers[0].start(None);
    volunteers[0].links_to_the_first_of(&keepers);
}

#[test]
fn a_founder_lists_and_revokes_a_volunteer_that_it_never_met_and_no_other_volunteer_hears_of_it() {
    let mut keepers = keepers(2);
    let mut ticket = keepers[0].invite(Terms::public()).unwrap();
    ticket.addresses = vec![keepers[1].settings.listen[0].to_vec()];
    keepers[0].stop();
    let [mut gone, stays] = ["gone", "stays"].map(|name| Node::new(name, 0, Some(ticket.clone())));
    keepers[1].sees(&["gone", "stays"]);
    let id = gone.id();
    gone.stop();
    keepers[0].start(None);
    eventually("the volunteer to be listed", || {
        keepers[0].ask().all_members().unwrap().iter().any(|it| it.name == "gone")
    });
    assert!(!keepers[0].knows().contains(&id));
    assert_eq!(keepers[0].ask().revoke("gone").unwrap().members, [id]);
    eventually("the news to spread", || {
        keepers[1].ask().members().unwrap().iter().any(|it| it.id == id && it.lapsed == Some(Distrust::Revoked))
    });
    gone.start(None);
    eventually("the volunteer to be told", || gone.ask().status().unwrap().activity.contains("revoked"));

    let ask = |request| {
        stays.daemon.as_ref().unwrap().handle.survey(vec![(keepers[1].id(), request)], PATIENCE).pop().unwrap().1
    };
    let Response::Roster(shown) = ask(Request::Roster([0; 32])) else { panic!("no roster") };
    assert!(shown.revocations.is_empty() && shown.credentials.iter().all(|it| !it.claims().public));
    assert!(matches!(ask(Request::Volunteers), Response::Noted));
}

#[test]
fn two_volunteers_refuse_each_other() {
    let founder = Node::new("founder", 0, None);
    let ticket = founder.invite(Terms { addresses: false, ..Terms::public() });
    let [one, mut other] = ["one", "other"].map(|name| Node::new(name, 0, ticket.clone()));
    other.settings.bootstrap = one.settings.listen.clone();
    other.start(None);
    eventually("the refusal", || other.diagnosis().contains("connects only to the members that it chooses"));
    assert_eq!((one.knows().len(), other.knows().len()), (1, 1));
}

#[test]
fn a_member_past_max_peers_is_told_why_and_where_else_to_go_and_gets_in_later() {
    let mut a = Node::new("a", 0, None);
    a.settings.max_peers = 1;
    a.start(None);
    let mut b = Node::new("b", 0, a.invite(Terms::default()));
    eventually("b's address", || {
        a.daemon.as_ref().unwrap().handle.ask(|host| Ok(host.network.dialable().len())) == Ok(1)
    });
    let volunteer = Node::new("volunteer", 0, a.invite(Terms::public()));
    a.sees(&["b", "volunteer"]);
    drop(volunteer);
    let c = Node::new("c", 1, a.invite(Terms::default()));
    c.sees(&["b"]);
    assert!(a.diagnosis().contains("`max-peers` is 1"));
    let diagnosis = c.diagnosis();
    assert!(diagnosis.contains("has no room") && !diagnosis.contains("firewall"), "{diagnosis}");
    assert!(c.ask().status().unwrap().activity.contains("has no room"));
    b.stop();
    c.sees(&["a"]);
    assert!(!c.diagnosis().contains("has no room"));
}
