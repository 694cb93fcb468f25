use super::credential::{Grant, Role};
use super::*;

const WEEK: u64 = 7 * 86_400;
const USUAL: Invitation =
    Invitation { rights: Rights(5), public: false, admits_until: Some(WEEK), membership_ends: None };

fn key(seed: u8) -> SecretKey {
    SecretKey::from_bytes([seed; 32])
}

/// A grid with key 0, founded by key 1.
fn founded() -> (Credential, Roster) {
    let founder = Credential::found(key(0), key(1).id(), 0);
    let mut roster = Roster::new(founder.grid());
    add(&mut roster, &founder);
    (founder, roster)
}

fn add(roster: &mut Roster, credential: &Credential) -> bool {
    !roster.merge(Entries { credentials: vec![credential.clone()], revocations: Vec::new() }).is_empty()
}

fn revoke(roster: &mut Roster, subject: u8, by: u8) {
    let revocations = vec![Revocation::new(roster.grid(), key(subject).id(), &key(by))];
    roster.merge(Entries { credentials: Vec::new(), revocations });
}

/// `inviter` issues a ticket with key `100 + member`, and confirms `member`.
fn admit(roster: &mut Roster, inviter: u8, member: u8, terms: Invitation) -> Credential {
    let own = roster.credential(&key(inviter).id(), 0).unwrap();
    let ticket = Ticket::issue(&key(inviter), own, key(100 + member), terms, 0).unwrap();
    let provisional = ticket.redeem(key(member).id(), 0).unwrap();
    add(roster, &provisional);
    roster.confirm(&key(inviter), 0);
    provisional
}

#[test]
fn a_confirmed_member_outlives_its_ticket_and_an_unconfirmed_one_does_not() {
    let (_, mut roster) = founded();
    let unaware = roster.clone();
    let provisional = admit(&mut roster, 1, 2, USUAL);
    assert_eq!(unaware.judge(&key(2).id(), &provisional, 1).unwrap().confirm_by, Some(WEEK));
    assert_eq!(unaware.judge(&key(2).id(), &provisional, WEEK), Err(Distrust::TicketExpired));
    let standing = roster.judge(&key(2).id(), &provisional, 10 * WEEK).unwrap();
    assert_eq!((standing.rights, standing.confirm_by), (Rights::WORK | Rights::KEEP, None));
}

#[test]
fn a_late_redemption_is_never_confirmed() {
    let (founder, mut roster) = founded();
    let ticket = Ticket::issue(&key(1), &founder, key(9), USUAL, 0).unwrap();
    assert_eq!(ticket.redeem(key(2).id(), WEEK), Err(TicketError::Expired));
    add(&mut roster, &ticket.redeem(key(2).id(), 0).unwrap());
    assert!(roster.confirm(&key(1), WEEK).is_empty());
}

#[test]
fn a_membership_ends_with_its_sponsors() {
    let (_, mut roster) = founded();
    admit(&mut roster, 1, 2, Invitation { rights: Rights::ALL, membership_ends: Some(50), ..USUAL });
    admit(&mut roster, 2, 3, USUAL);
    assert!(roster.standing(&key(3).id(), 49).is_ok());
    assert_eq!(roster.standing(&key(3).id(), 50), Err(Distrust::Expired));
}

#[test]
fn stolen_altered_and_foreign_credentials_are_refused() {
    let (_, mut roster) = founded();
    let mut credential = admit(&mut roster, 1, 2, USUAL);
    assert_eq!(roster.judge(&key(3).id(), &credential, 0), Err(Distrust::Forged));
    credential.links[1].0.rights = Rights::ALL;
    assert_eq!(roster.judge(&key(2).id(), &credential, 0), Err(Distrust::Forged));
    let mut foreign = Credential::found(key(7), key(2).id(), 0);
    assert_eq!(roster.judge(&key(2).id(), &foreign, 0), Err(Distrust::OtherGrid));
    foreign.grid = roster.grid();
    assert_eq!(roster.judge(&key(2).id(), &foreign, 0), Err(Distrust::Forged));
    assert!(!add(&mut roster, &foreign));
}

#[test]
fn nobody_grants_more_than_it_may() {
    let (_, mut roster) = founded();
    let mut provisional = admit(&mut roster, 1, 2, USUAL);
    let member = roster.credential(&key(2).id(), 0).unwrap();
    assert_eq!(Ticket::issue(&key(2), member, key(9), USUAL, 0).unwrap_err(), TicketError::Lacks(Rights::INVITE));
    let grant = |rights| Grant { subject: key(3).id(), role: Role::Member(None), rights, issued: 0, expires: None };
    assert_eq!(roster.judge(&key(3).id(), &member.extended(&key(2), grant(Rights::WORK)), 0), Err(Distrust::Overreach));
    provisional.links.pop();
    let greedy = provisional.extended(&key(102), grant(Rights::SUBMIT));
    assert_eq!(roster.judge(&key(3).id(), &greedy, 0), Err(Distrust::Overreach));
    assert_eq!(roster.judge(&key(102).id(), &provisional, 0), Err(Distrust::Forged), "a ticket is no member");
}

#[test]
fn revocation_runs_down_the_chain_and_never_up_or_across() {
    let (_, mut roster) = founded();
    let inviter = Invitation { rights: Rights::ALL, ..USUAL };
    admit(&mut roster, 1, 2, inviter);
    admit(&mut roster, 1, 3, USUAL);
    let shown = admit(&mut roster, 2, 4, USUAL);
    // A rogue inviter certifies the founder, so as to stand above it.
    admit(&mut roster, 2, 1, inviter);
    revoke(&mut roster, 1, 2);
    revoke(&mut roster, 3, 2);
    revoke(&mut roster, 4, 3);
    assert!([1, 3, 4].iter().all(|&member| roster.standing(&key(member).id(), 0).is_ok()));
    revoke(&mut roster, 2, 1);
    assert_eq!(roster.judge(&key(4).id(), &shown, 0), Err(Distrust::Revoked));
}

#[test]
fn a_revoked_ticket_admits_nobody_new_and_keeps_those_confirmed() {
    let (founder, mut roster) = founded();
    let early = admit(&mut roster, 1, 2, USUAL);
    revoke(&mut roster, 102, 1);
    let late = Ticket::issue(&key(1), &founder, key(102), USUAL, 0).unwrap().redeem(key(3).id(), 0).unwrap();
    assert!(roster.judge(&key(2).id(), &early, 0).is_ok());
    assert_eq!(roster.judge(&key(3).id(), &late, 0), Err(Distrust::Revoked));
}

#[test]
fn a_public_ticket_only_works_and_demotes_nobody() {
    let (founder, mut roster) = founded();
    let public = Invitation { public: true, admits_until: None, ..USUAL };
    assert_eq!(Ticket::issue(&key(1), &founder, key(9), public, 0).unwrap_err(), TicketError::PublicRights);
    let ticket = Ticket::issue(&key(1), &founder, key(9), Invitation { rights: Rights::WORK, ..public }, 5).unwrap();
    admit(&mut roster, 1, 2, USUAL);
    let before = roster.digest();
    add(&mut roster, &ticket.redeem(key(2).id(), 5).unwrap());
    assert!(!roster.standing(&key(2).id(), 5).unwrap().public);
    assert!(add(&mut roster, &ticket.redeem(key(3).id(), 5).unwrap()));
    assert!(roster.confirm(&key(1), 5).is_empty());
    assert!(roster.standing(&key(3).id(), 99 * WEEK).unwrap().public);
    assert_eq!(roster.digest(), before);
}

#[test]
fn joining_again_can_add_rights_and_time_but_takes_none_away() {
    let (founder, mut roster) = founded();
    admit(&mut roster, 1, 2, Invitation { membership_ends: Some(50), ..USUAL });
    for (seed, rights) in [(8, Rights::ALL), (9, Rights::WORK)] {
        let ticket = Ticket::issue(&key(1), &founder, key(seed), Invitation { rights, ..USUAL }, seed.into()).unwrap();
        add(&mut roster, &ticket.redeem(key(2).id(), 10).unwrap());
        roster.confirm(&key(1), 10);
        assert_eq!(roster.standing(&key(2).id(), 2 * WEEK).unwrap().rights, Rights::ALL);
    }
}

#[test]
fn rosters_converge_in_any_order() {
    let (_, mut roster) = founded();
    let provisional = admit(&mut roster, 1, 2, USUAL);
    revoke(&mut roster, 2, 1);
    let mut other = Roster::new(roster.grid());
    add(&mut other, &provisional);
    assert_ne!(other.digest(), roster.digest());
    other.merge(roster.shared());
    assert!(!add(&mut other, &provisional));
    assert_eq!(other.digest(), roster.digest());
}

#[test]
fn a_ticket_survives_pasting_and_holds_no_other_key() {
    let mut ticket = Ticket::issue(&key(1), &founded().0, key(9), USUAL, 0).unwrap();
    ticket.addresses = vec![vec![4, 127, 0, 0, 1]];
    let text = ticket.to_string();
    let pasted = format!("\u{feff}\"{}\r\n> {}\"\n", text[..70].to_uppercase(), &text[70..]);
    assert_eq!(pasted.parse::<Ticket>().unwrap().to_string(), text);
    assert_eq!(text[..text.len() - 9].parse::<Ticket>().unwrap_err(), TicketError::Damaged);
    assert_eq!(text.replacen('1', "2", 1).parse::<Ticket>().unwrap_err(), TicketError::Version);
    let holds = |seed| body(&text).windows(32).any(|window| window == key(seed).to_bytes());
    assert!(holds(9) && !holds(0) && !holds(1));
}

fn body(text: &str) -> Vec<u8> {
    let bytes = data_encoding::BASE32_NOPAD.decode(text["brownian1".len()..].to_uppercase().as_bytes()).unwrap();
    bytes[..bytes.len() - 4].to_vec()
}

#[test]
fn no_mutation_of_a_ticket_panics_or_changes_its_terms() {
    let ticket = Ticket::issue(&key(1), &founded().0, key(9), USUAL, 0).unwrap();
    let (genuine, member) = (body(&ticket.to_string()), key(2).id());
    let expected = ticket.redeem(member, 0).unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    let mut decoded = 0;
    for _ in 0..4000 {
        let mut bytes = genuine.clone();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..bytes.len());
            match random.u8(..8) {
                0 => bytes.truncate(at + 1),
                1 => bytes.insert(at, random.u8(..)),
                2 => drop(bytes.splice(at..at, [0x9b, 255, 255, 255, 255, 255, 255, 255, 255])),
                _ => bytes[at] ^= 1 << random.u8(..8),
            }
        }
        // A fresh checksum takes the mutation as far as the decoder and the signatures.
        if let Ok(mutant) = ticket::armour(bytes).parse::<Ticket>() {
            decoded += 1;
            assert!(mutant.redeem(member, 0).ok().is_none_or(|credential| credential == expected));
        }
    }
    assert!(decoded > 500, "only {decoded} mutants were decoded");
}

#[test]
fn rights_read_as_people_type_them() {
    assert_eq!("Work, KEEP".parse(), Ok(Rights::WORK | Rights::KEEP));
    assert_eq!(Rights::ALL.to_string().parse(), Ok(Rights::ALL));
    assert!("work,fly".parse::<Rights>().unwrap_err().to_string().contains("`fly`"));
}
