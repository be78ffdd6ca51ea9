//! Which CAs the Secret should list. Pure: the time and the making of a key are passed in.

use std::cmp::Reverse;

use jiff::Timestamp;

use super::schedule::{Schedule, after};
use crate::certificate::Certificate;

/// How many certificates a new Secret takes over from the bundles.
const MAX_RECOVERED: usize = 16;

/// A CA that the bundles should hold.
#[derive(Clone, PartialEq)]
pub struct Authority {
    pub certificate: Certificate,
    /// PKCS#8 in PEM. Absent if it went with a lost Secret: then the CA is listed only for the leaves that it signed.
    pub key: Option<String>,
    /// When it was first seen in every bundle.
    pub trusted_since: Option<Timestamp>,
    /// Set once it has a trusted successor: when the last leaf that it can have signed is over.
    pub keep_until: Option<Timestamp>,
}

impl Authority {
    pub fn new(certificate: Certificate, key: Option<String>) -> Self {
        Self { certificate, key, trusted_since: None, keep_until: None }
    }

    fn is_signing(&self) -> bool {
        self.key.is_some() && self.keep_until.is_none()
    }
}

/// The cluster as a replica last saw it.
#[derive(Clone, Default)]
pub struct View {
    /// Oldest first. Empty if the Secret is missing or damaged.
    pub authorities: Vec<Authority>,
    /// Each webhook's `caBundle`.
    pub bundles: Vec<Vec<Certificate>>,
}

/// The leaf that a replica serves.
#[derive(Clone)]
pub struct Leaf {
    pub issuer: Authority,
    pub issued: Timestamp,
    pub not_after: Timestamp,
}

impl View {
    pub fn trusts(&self, ca: &Certificate) -> bool {
        !self.bundles.is_empty() && self.bundles.iter().all(|bundle| bundle.contains(ca))
    }

    /// What the Secret should list now, as seen by a replica that serves `leaf`. `create` makes a new CA.
    pub fn revise<E>(
        &self,
        leaf: Option<&Leaf>,
        schedule: &Schedule,
        now: Timestamp,
        create: impl FnOnce() -> Result<Authority, E>,
    ) -> Result<Vec<Authority>, E> {
        let mut listed =
            if self.authorities.is_empty() { self.recovered_from_bundles() } else { self.authorities.clone() };
        if let Some(leaf) = leaf.filter(|leaf| now <= leaf.not_after) {
            keep_issuer(&mut listed, leaf, schedule);
        }
        listed
            .retain(|ca| schedule.may_be_valid(&ca.certificate, now) && ca.keep_until.is_none_or(|until| now <= until));

        match listed.iter_mut().rfind(|ca| ca.is_signing()) {
            Some(newest) if !schedule.needs_rotation(&newest.certificate, now) => {
                if self.trusts(&newest.certificate) {
                    newest.trusted_since.get_or_insert(now);
                    let newest = newest.certificate.clone();
                    let until = after(now, schedule.lead + schedule.leaf + schedule.skew * 3);
                    for older in listed.iter_mut().filter(|ca| ca.certificate != newest) {
                        older.keep_until.get_or_insert(until);
                    }
                }
            }
            _ => listed.push(create()?),
        }
        Ok(listed)
    }

    /// With the Secret lost, the bundles are the only record of whose leaves the other replicas serve.
    fn recovered_from_bundles(&self) -> Vec<Authority> {
        let mut found: Vec<&Certificate> = self.bundles.iter().flatten().collect();
        found.sort_by_key(|&ca| (Reverse(ca.not_before), ca.der.as_ref()));
        found.dedup();
        found.into_iter().take(MAX_RECOVERED).rev().map(|ca| Authority::new(ca.clone(), None)).collect()
    }
}

/// Whatever became of the Secret, it must list the issuer of a leaf in use until that leaf is over.
fn keep_issuer(listed: &mut Vec<Authority>, leaf: &Leaf, schedule: &Schedule) {
    match listed.iter_mut().find(|ca| ca.certificate == leaf.issuer.certificate) {
        Some(issuer) => issuer.keep_until = issuer.keep_until.map(|at| at.max(after(leaf.not_after, schedule.skew))),
        // Without its key: deleting the Secret is also how an admin gets rid of a CA.
        None => listed.insert(0, Authority::new(leaf.issuer.certificate.clone(), None)),
    }
}
