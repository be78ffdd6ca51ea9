//! The clients against a model server, sound or with one flaw.

use std::collections::{BTreeMap, BTreeSet};

use rand::SeedableRng;
use tombolo_api::value::Family;

use super::*;

fn host(number: u8) -> IpAddr {
    crate::topology::host(Family::Ipv4, number)
}

#[derive(Clone, Copy, PartialEq)]
enum Flaw {
    None,
    /// No flaw: a new Infra takes the leases over.
    Replaced,
    ReplacedAfresh,
    GrantsStaticHosts,
    GrantsWhatIsHeld,
    IgnoresReboots,
    RefusesRenewals,
    /// No flaw: as in DHCPv6, it confirms a reboot, and gives another address in place of one that is taken.
    NeverRefuses,
    MovesRenewals,
}

const TERM: Duration = Duration::from_secs(20);

fn findings_against(flaw: Flaw, is_lossy: bool) -> BTreeSet<Check> {
    let mut clients = DhcpClients::new("test", 12, Rng::seed_from_u64(1));
    let (mut leases, mut ledger) = (BTreeMap::<IpAddr, (u32, Duration)>::new(), Ledger(20));
    let mut found = BTreeSet::new();
    for tick in 0..1200 {
        let now = Duration::from_millis(100) * tick;
        if tick == 600 && matches!(flaw, Flaw::Replaced | Flaw::ReplacedAfresh) {
            leases.retain(|_, _| flaw == Flaw::Replaced);
            ledger = Ledger(21);
        }
        leases.retain(|_, (_, until)| *until >= now);
        for Message { client, xid, ask, .. } in clients.tick(now) {
            let grant = |address| Grant { address, server: host(2), ledger, term: TERM };
            let own = leases.iter().find(|(_, (holder, _))| *holder == client).map(|(address, _)| *address);
            let is_silent = |number: &u8| flaw == Flaw::GrantsStaticHosts || !STATIC_HOSTS.contains(number);
            let free = (128..240).filter(is_silent).map(host).find(|address| !leases.contains_key(address)).unwrap();
            let ask = match (flaw, ask) {
                (Flaw::NeverRefuses, Ask::RequestTaken(_)) | (Flaw::MovesRenewals, Ask::Renew(_)) => {
                    Ask::Select(grant(free))
                }
                _ => ask,
            };
            let answer = match ask {
                Ask::Discover => Answer::Offer(grant(own.unwrap_or(free))),
                Ask::Reboot(_) if own.is_some() && flaw == Flaw::NeverRefuses => Answer::Confirmed,
                Ask::Release(_) => {
                    leases.retain(|_, (holder, _)| *holder != client);
                    continue;
                }
                Ask::Reboot(_) if own.is_none() || flaw == Flaw::IgnoresReboots => continue,
                Ask::Renew(_) if flaw == Flaw::RefusesRenewals => Answer::Nak("no".into()),
                Ask::Select(request) | Ask::RequestTaken(request) | Ask::Renew(request) | Ask::Reboot(request) => {
                    let is_anothers = leases.get(&request.address).is_some_and(|(holder, _)| *holder != client);
                    if is_anothers && flaw != Flaw::GrantsWhatIsHeld {
                        Answer::Nak("in use".into())
                    } else {
                        leases.retain(|_, (holder, _)| *holder != client);
                        leases.insert(request.address, (client, now + TERM));
                        Answer::Ack(grant(request.address))
                    }
                }
            };
            found.extend(
                clients
                    .receive(&Reply { xid, answer, boot_url: None }, now, is_lossy)
                    .err()
                    .map(|finding| finding.check),
            );
        }
    }
    assert_eq!(clients.last_grant.map(|(granter, _)| granter), Some(ledger));
    found
}

#[test]
fn a_sound_server_passes_and_so_does_its_successor() {
    assert_eq!(findings_against(Flaw::None, false), [].into());
    assert_eq!(findings_against(Flaw::Replaced, false), [].into());
    assert_eq!(findings_against(Flaw::NeverRefuses, false), [].into());
}

#[test]
fn an_address_granted_twice_is_found() {
    assert!(findings_against(Flaw::GrantsWhatIsHeld, false).contains(&Check::NoAddressHeldTwice));
}

#[test]
fn a_lease_that_is_refused_is_found() {
    assert_eq!(findings_against(Flaw::RefusesRenewals, false), [Check::NoLeaseLost].into());
    assert_eq!(findings_against(Flaw::MovesRenewals, false), [Check::NoLeaseLost].into());
}

#[test]
fn silence_about_a_lease_is_found_unless_packets_are_being_dropped() {
    assert_eq!(findings_against(Flaw::IgnoresReboots, false), [Check::NoLeaseLost].into());
    assert_eq!(findings_against(Flaw::IgnoresReboots, true), [].into());
}

#[test]
fn two_servers_that_both_make_offers_are_found() {
    let passes = |servers: [u8; 8]| {
        let mut clients = DhcpClients::new("test", 1, Rng::seed_from_u64(1));
        servers.into_iter().all(|it| {
            let offer = Grant { address: host(128), server: host(it), ledger: Ledger(20 + it), term: TERM };
            clients
                .receive(&Reply { xid: 0, answer: Answer::Offer(offer), boot_url: None }, Duration::ZERO, false)
                .is_ok()
        })
    };
    assert!(passes([1, 1, 1, 1, 4, 4, 4, 4]));
    assert!(!passes([1, 4, 1, 4, 1, 4, 1, 4]));
}

#[test]
fn an_address_that_a_static_host_or_an_earlier_infras_client_has_is_found() {
    for flaw in [Flaw::GrantsStaticHosts, Flaw::ReplacedAfresh] {
        assert!(findings_against(flaw, false).contains(&Check::NoAddressHeldTwice));
    }
}
