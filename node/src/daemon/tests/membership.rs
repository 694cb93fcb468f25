use std::time::Duration;

use model::trust::{Distrust, Rights};

use super::*;
use crate::control::{self, Severity};
use crate::daemon::{Error, LocalGrid};

fn three() -> [Node; 3] {
    let a = Node::new("a", 0, None);
    let [b, c] = ["b", "c"].map(|name| Node::new(name, 0, a.invite(Terms::default())));
    b.sees(&["a", "c"]);
    c.sees(&["a", "b"]);
    [a, b, c]
}

fn verdict(node: &Node) -> String {
    let findings = node.ask().doctor().unwrap().into_iter().filter(|finding| finding.severity == Severity::Problem);
    findings.map(|finding| finding.text).collect()
}

#[test]
fn members_find_each_other_again_without_their_founder_and_at_new_addresses() {
    let [mut a, mut b, mut c] = three();
    // Addresses follow the connection by a round trip.
    for node in [&b, &c] {
        let knows_all = |host: &mut super::super::Host| {
            Ok(host.network.book.contacts.values().all(|contact| !contact.addresses.is_empty()))
        };
        eventually("addresses", || node.daemon.as_ref().unwrap().handle.ask(knows_all).unwrap());
    }
    [&mut a, &mut b, &mut c].into_iter().for_each(Node::stop);
    b.move_house();
    b.start(None);
    assert!(verdict(&b).contains("No other member can be reached"));
    c.start(None);
    c.sees(&["b"]);
    a.move_house();
    a.start(None);
    b.sees(&["a", "c"]);
    assert_eq!(verdict(&b), "");
}

#[test]
fn a_revocation_cuts_live_connections_everywhere_and_reaches_a_sleeper() {
    let [mut a, b, c] = three();
    let mut d = Node::new("d", 0, a.invite(Terms::default()));
    d.sees(&["a", "b", "c"]);
    d.stop();
    assert!(matches!(b.ask().revoke("c"), Err(control::Error::Refused(_))));
    a.ask().revoke("C").unwrap();
    b.sees(&["a"]);
    c.sees(&[]);
    eventually("c to be told why", || c.ask().status().unwrap().activity.contains("revoked"));
    assert_eq!(verdict(&c), "The grid refuses this node: it has been revoked.");
    a.stop();
    d.start(None);
    let revoked =
        || d.ask().members().unwrap().iter().filter(|member| member.lapsed == Some(Distrust::Revoked)).count();
    eventually("d to hear of it", || revoked() == 1);
    d.sees(&["b"]);
}

#[test]
fn a_membership_that_expires_is_cut_off() {
    let a = Node::new("a", 0, None);
    let b = Node::new("b", 0, a.invite(Terms { member_for: Some(Duration::from_secs(8)), ..Terms::default() }));
    a.sees(&["b"]);
    a.sees(&[]);
    assert_eq!(b.ask().status().unwrap().standing, Err(Distrust::Expired));
}

#[test]
fn a_member_is_confirmed_and_may_then_invite_only_within_its_rights() {
    let a = Node::new("a", 0, None);
    let b = Node::new("b", 0, a.invite(Terms { rights: Rights::WORK | Rights::INVITE, ..Terms::default() }));
    eventually("b's confirmation", || b.ask().status().unwrap().standing.unwrap().confirm_by.is_none());
    assert!(b.ask().invite(Terms::default()).unwrap_err().to_string().contains("lacks the right to keep"));
    let c = Node::new("c", 0, b.invite(Terms::public()));
    a.sees(&["b", "c"]);
    assert!(c.ask().invite(Terms::public()).is_err());
    assert_eq!(a.ask().revoke("b").unwrap().members.len(), 2);
    a.sees(&[]);
}

#[test]
fn joining_another_grid_loses_nothing_of_the_first() {
    let (mut a, b) = (Node::new("a", 0, None), Node::new("b", 0, None));
    let (own, before) = (a.invite(Terms::default()), a.ask().status().unwrap());
    a.start(b.invite(Terms::default()));
    b.sees(&["a"]);
    a.start(own);
    let after = a.ask().status().unwrap();
    assert_eq!((after.grid, after.standing), (before.grid, before.standing));
}

#[test]
fn a_damaged_roster_stops_the_node_and_never_mixes_two_grids() {
    let (mut a, b) = (Node::new("a", 0, None), Node::new("b", 0, None));
    let first = a.ask().status().unwrap().grid;
    a.stop();
    std::fs::write(a.dirs.data.join("grid/roster"), "ruined").unwrap();
    assert!(matches!(Daemon::start(&a.dirs, a.settings.clone(), None), Err(Error::Membership(_))));
    a.start(b.invite(Terms::default()));
    b.sees(&["a"]);
    assert!(a.dirs.data.join(format!("left/{first}/records")).exists());
}

#[test]
fn a_directory_and_a_port_take_one_node_each() {
    let a = Node::new("a", 0, None);
    assert!(matches!(Daemon::start(&a.dirs, Settings::loopback(0), None), Err(Error::AlreadyRunning(_))));
    let elsewhere = Dirs::within(a.dirs.data.join("elsewhere"));
    assert!(matches!(Daemon::start(&elsewhere, a.settings.clone(), None), Err(Error::Listen { .. })));
    assert!(matches!(Client::connect(&elsewhere), Err(control::Error::NoNode(_))));
    assert_eq!(a.ask().status().unwrap().name, "a");
}

#[test]
fn a_throw_away_grid_is_whole_when_it_starts() {
    assert_eq!(LocalGrid::start(5).unwrap().client().unwrap().peers().unwrap().len(), 4);
}
