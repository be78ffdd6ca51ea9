//! The clients against a model server, sound or with one flaw.

use std::collections::{BTreeMap, BTreeSet};

use rand::SeedableRng;

use super::*;
use crate::topology::host;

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
}

const TERM: Duration = Duration::from_secs(20);

fn findings_against(flaw: Flaw, is_lossy: bool) -> BTreeSet<Check> {
    let mut clients = DhcpClients::new("test", 12, Rng::seed_from_u64(1));
    let (mut leases, mut ledger) = (BTreeMap::<Ipv4Addr, (u32, Duration)>::new(), Ledger(host(20)));
    let mut found = BTreeSet::new();
    for tick in 0..1200 {
        let now = Duration::from_millis(100) * tick;
        if tick == 600 && matches!(flaw, Flaw::Replaced | Flaw::ReplacedAfresh) {
            leases.retain(|_, _| flaw == Flaw::Replaced);
            ledger = Ledger(host(21));
        }
        leases.retain(|_, (_, until)| *until >= now);
        for Message { client, xid, ask } in clients.tick(now) {
            let grant = |address| Grant { address, server: host(2), ledger, term: TERM };
            let own = leases.iter().find(|(_, (holder, _))| *holder == client).map(|(address, _)| *address);
            let answer = match ask {
                Ask::Discover => {
                    let is_silent =
                        |address: &Ipv4Addr| flaw == Flaw::GrantsStaticHosts || !STATIC_HOSTS.contains(address);
                    let free = (128..240).map(host).filter(is_silent).find(|address| !leases.contains_key(address));
                    Answer::Offer(grant(own.or(free).unwrap()))
                }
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
            found.extend(clients.receive(&Reply { xid, answer }, now, is_lossy).err().map(|finding| finding.check));
        }
    }
    assert_eq!(clients.last_grant.map(|(granter, _)| granter), Some(ledger));
    found
}

#[test]
fn a_sound_server_passes_and_so_does_its_successor() {
    assert_eq!(findings_against(Flaw::None, false), [].into());
    assert_eq!(findings_against(Flaw::Replaced, false), [].into());
}

#[test]
fn an_address_granted_twice_is_found() {
    assert!(findings_against(Flaw::GrantsWhatIsHeld, false).contains(&Check::NoAddressHeldTwice));
}

#[test]
fn a_lease_that_is_refused_is_found() {
    assert_eq!(findings_against(Flaw::RefusesRenewals, false), [Check::NoLeaseLost].into());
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
            let offer = Grant { address: host(128), server: host(it), ledger: Ledger(host(20 + it)), term: TERM };
            clients.receive(&Reply { xid: 0, answer: Answer::Offer(offer) }, Duration::ZERO, false).is_ok()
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
