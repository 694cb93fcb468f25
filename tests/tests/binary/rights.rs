//! Invitations, rights, revocation, and the privacy of a node's files.

use std::fs;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::Path;

use crate::grid::Node;
use crate::user::{User, assert_has, eventually, sum_of_squares};

#[test]
fn a_default_invitation_lets_a_machine_work_and_keep_but_not_submit() {
    let founder = Node::new(0, "--name founder");
    let invited = founder.run("invite").exits(0).says("work and keep").says("7 days");
    assert_eq!(invited.stdout.lines().count(), 1);
    let worker = founder.invite("", "worker");
    worker.run("submit job.hocl").exits(4).says("invite --submit");
    worker.run("invite").exits(4).says("invite");
    let colleague = founder.invite("--submit", "colleague");
    assert_eq!(colleague.ok("submit job.hocl --wait"), sum_of_squares(100));
    assert_has(&founder.ok("members"), &["founder", "worker", "work,keep", "colleague", "work,submit,keep"]);
    assert_has(&worker.ok("doctor"), &["ok"]);
}

#[test]
fn a_public_ticket_warns_of_what_workers_see_and_their_work_earns_credit() {
    let founder = Node::new(1, "");
    founder.run("invite --public").exits(0).says("see");
    founder.run("invite --public --submit").exits(2);
    let volunteer = founder.invite("--public", "volunteer");
    volunteer.run("submit job.hocl").exits(4);
    eventually("the volunteer to earn credit", || {
        assert_eq!(
            founder.ok("submit job.hocl --set rounds=2000 --bucket-size 5 --verify all --wait"),
            sum_of_squares(100)
        );
        let members = founder.ask("members --json");
        members.as_array().unwrap().iter().any(|member| member["name"] == "volunteer" && member["credit"] != 0)
    });
}

#[test]
fn revoking_a_member_cuts_it_off_from_the_whole_grid() {
    let founder = Node::new(0, "");
    let (loyal, ousted) = (founder.invite("", "loyal"), founder.invite("", "ousted"));
    eventually("the members to meet", || loyal.peers() == 2);
    loyal.run("revoke ousted").exits(4);
    founder.ok("revoke ousted");
    eventually("the revocation to spread", || founder.peers() == 1 && loyal.peers() == 1 && ousted.peers() == 0);
    assert_has(&loyal.ok("members"), &["revoked"]);
}

#[test]
fn a_volunteer_can_refuse_a_submitter() {
    let founder = Node::new(0, "--name founder");
    let volunteer = founder.invite("", "volunteer");
    volunteer.ok("refuse founder");
    assert_has(&volunteer.ok("status"), &["refuses", "founder"]);
    founder.run("submit job.hocl --timeout 2 --wait").exits(3);
    volunteer.ok("refuse founder --undo");
    assert_eq!(founder.ok("submit job.hocl --wait"), sum_of_squares(100));
}

#[test]
fn a_stranger_that_knows_an_address_is_no_peer_and_gets_no_work_done() {
    let member = Node::new(1, "");
    let stranger = Node::new(0, &format!("--bootstrap {}", member.address));
    stranger.run("submit job.hocl --timeout 2 --wait").exits(3);
    assert_eq!((member.peers(), stranger.peers()), (0, 0));
    assert_eq!(member.ok("jobs --json").trim(), "[]");
}

#[test]
fn a_bad_ticket_is_explained_and_never_echoed() {
    let founder = Node::new(0, "");
    let ticket = founder.ok("invite");
    let join = "node --no-mdns --listen /ip4/127.0.0.1/tcp/0 --join";
    let cut = &ticket[..ticket.len() - 9];
    assert!(!User::new().run(&format!("{join} {cut}")).exits(2).says("cut short").stderr.contains(cut));
    User::new().pipe("hello\n", &format!("{join} -")).exits(2).says("not a ticket");
}

/// Counts the keys and sockets under `path`, and checks that each is closed to other users.
fn count_private(path: &Path) -> usize {
    let metadata = fs::symlink_metadata(path).unwrap();
    if metadata.is_dir() {
        return fs::read_dir(path).unwrap().map(|entry| count_private(&entry.unwrap().path())).sum();
    }
    let is_secret = metadata.file_type().is_socket() || path.extension().is_some_and(|extension| extension == "key");
    assert!(!is_secret || metadata.permissions().mode() & 0o077 == 0, "{} is open to others", path.display());
    is_secret.into()
}

#[test]
fn the_key_and_the_socket_are_private_even_in_a_directory_that_is_not() {
    let user = User::new();
    fs::create_dir(user.path("shared")).unwrap();
    fs::set_permissions(user.path("shared"), fs::Permissions::from_mode(0o755)).unwrap();
    let _node = user.start("node --data-dir shared --no-mdns --listen /ip4/127.0.0.1/tcp/0");
    eventually("the node to start", || user.run("peers --data-dir shared").status == Some(0));
    assert_eq!(count_private(&user.path("shared")), 2);
}
