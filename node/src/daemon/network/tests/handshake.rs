//! What a node says to strangers, and to members of other wire versions.

use futures::future::poll_fn;
use libp2p::core::Endpoint;
use libp2p::core::transport::{DialOpts, ListenerId, PortUse, TransportEvent};
use model::PeerId;
use model::trust::Distrust;

use super::*;
use crate::daemon::network::gate::Refusal;

/// A bare transport under the key `seed`, which speaks the handshake by hand.
fn bare(seed: u8) -> transport::Connections {
    transport::open(&Keypair::ed25519_from_bytes([seed; 32]).unwrap(), OptionalTransport::none()).unwrap()
}

/// Dials `target`, sends an opening, and returns the answer.
fn dial(target: &Target, seed: u8, opening: &[u8]) -> Vec<u8> {
    let address = target.address("tcp");
    block_on(async {
        let dial = bare(seed).dial(address, DialOpts { role: Endpoint::Dialer, port_use: PortUse::New });
        let mut streams = Streams::new(dial.unwrap().await.unwrap().1);
        streams.say(opening).await.unwrap();
        streams.hear().await.unwrap()
    })
}

/// Has `target` dial the key `seed`, as it would after mDNS, and answers it. Returns all that `target` said.
fn be_dialled(target: &Target, seed: u8, answer: impl FnOnce(&[u8]) -> Vec<u8>) -> Vec<Vec<u8>> {
    block_on(async {
        let mut transport = bare(seed);
        transport.listen_on(ListenerId::next(), "/ip4/127.0.0.1/tcp/0".parse().unwrap()).unwrap();
        let mut streams = loop {
            match poll_fn(|cx| std::pin::Pin::new(&mut transport).poll(cx)).await {
                TransportEvent::NewAddress { listen_addr, .. } => {
                    let handle = target.daemon.handle();
                    std::thread::spawn(move || handle.tell(|host| _ = host.network.swarm.dial(listen_addr)));
                }
                TransportEvent::Incoming { upgrade, .. } => break Streams::new(upgrade.await.unwrap().1),
                _ => {}
            }
        };
        let first = streams.hear().await.unwrap();
        // The target may hang up as soon as it has read the answer.
        drop(streams.say(&answer(&first)).await);
        [first].into_iter().chain(streams.hear().await.ok()).collect()
    })
}

fn proof_to(target: &Target, seed: u8) -> [u8; 32] {
    proof(certified(seed).grid(), key(seed).id(), target.daemon.id())
}

fn other_versions(target: &Target) -> Vec<(PeerId, String, u32)> {
    let members = target.daemon.handle.status().unwrap().other_versions;
    members.into_iter().map(|member| (member.id, member.name, member.wire_version)).collect()
}

#[test]
fn name_and_certificate_are_shown_only_to_a_peer_that_knows_the_grid() {
    let target = Target::in_grid_one();
    let grid = certified(10).grid();
    let first = opening(WIRE_VERSION, &proof(grid, target.daemon.id(), key(10).id()));
    let other_grid = proof(ticket(2, Rights::ALL, None).grid(), key(10).id(), target.daemon.id());
    let wrong = [opening(WIRE_VERSION, &other_grid), opening(WIRE_VERSION, &proof_to(&target, 11)), first.clone()];
    for answer in wrong.into_iter().chain([opening(WIRE_VERSION, &[]), b"/multistream/1.0.0\n".to_vec()]) {
        assert_eq!(dial(&target, 10, &answer), opening(WIRE_VERSION, &[]));
        assert_eq!(be_dialled(&target, 10, |_| answer), std::slice::from_ref(&first));
    }
    let said = be_dialled(&target, 10, |_| opening(WIRE_VERSION, &proof_to(&target, 10)));
    let greeting: Result<Greeting, Refusal> = cbor4ii::serde::from_slice(&said[1]).unwrap();
    assert_eq!(greeting.unwrap().credential.subject(), target.daemon.id());
}

#[test]
fn a_member_of_the_first_version_is_named_and_told_in_its_own_words() {
    let target = Target::in_grid_one();
    let greeting = |credential| opening(1, &encode(&Ok(Greeting { credential, name: "old".into(), incarnation: 0 })));
    // The bytes with which 30f24d2 refuses another version.
    let foreign = b"/brownian/1\n\xa1\x63Err\x67Foreign";

    let stranger = ticket(2, Rights::ALL, None).redeem(key(11).id(), 0).unwrap();
    assert_eq!(
        dial(&target, 11, &greeting(stranger)),
        opening(1, &encode(&Err(Refusal::Distrust(Distrust::OtherGrid))))
    );
    be_dialled(&target, 11, |_| foreign.to_vec());
    assert_eq!(other_versions(&target), []);

    assert_eq!(dial(&target, 10, &greeting(certified(10))), foreign);
    assert_eq!(other_versions(&target), [(key(10).id(), "old".into(), 1)]);
    // The founder, whom the target knows only from its own certificate.
    be_dialled(&target, 200, |_| foreign.to_vec());
    assert!(other_versions(&target).contains(&(key(200).id(), String::new(), 1)));

    let findings = target.daemon.client().unwrap().doctor().unwrap();
    let names = |text: &str| text.starts_with("old (") && text.contains("an older brownian: it speaks wire version 1");
    assert!(findings.iter().any(|finding| names(&finding.text)), "{findings:?}");

    assert_eq!(loot(target.address("tcp"), 10, Some(certified(10))), EVERYTHING, "once it is upgraded");
    assert_eq!(other_versions(&target).len(), 1);
}

#[test]
fn a_member_of_a_later_version_is_named_and_a_stranger_is_not() {
    let (target, later) = (Target::in_grid_one(), WIRE_VERSION + 10);
    assert_eq!(dial(&target, 11, &opening(later, &[0; 32])), opening(WIRE_VERSION, &[]));
    let answer = dial(&target, 10, &opening(later, &[&proof_to(&target, 10)[..], b"and more"].concat()));
    assert_eq!(answer, opening(WIRE_VERSION, &proof(certified(10).grid(), target.daemon.id(), key(10).id())));
    assert_eq!(other_versions(&target), [(key(10).id(), String::new(), later)]);
    assert!(target.daemon.handle.status().unwrap().activity.contains("runs a newer brownian"));
}
