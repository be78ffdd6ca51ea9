//! The review of an optional kind.

use std::{
    collections::HashSet,
    hash::{BuildHasher, RandomState},
};

use kube::Client;
use serde_json::{Value, json};
use tombolo_api::{
    field::{ErrorKind, Findings},
    grant::Grants,
    optional::{Lookup, OptionalKind, Submission},
    value::{parse_label, parse_object_name},
};
use tombolo_cluster::kinds;

use crate::{
    cluster::Cluster,
    records::Outcome,
    review::{Phase, Request, Verdict},
    rights::Requester,
};

pub async fn review(
    kind: &OptionalKind,
    phase: Phase,
    request: &Request,
    object: &Value,
    cluster: Option<&Cluster>,
) -> Result<Verdict, kube::Error> {
    let mut found = Vec::new();
    if let Some(Cluster { client, .. }) = cluster {
        for lookup in (kind.lookups)(object) {
            found.extend(look_up(&lookup, client).await?);
        }
    }
    let key = kind.key(object, request.namespace.as_deref().unwrap_or("default"));
    let submission = Submission {
        key: &key,
        object,
        old: request.old_object.as_ref(),
        others: &found.iter().collect::<Vec<_>>(),
        seed: RandomState::new().hash_one(&request.uid),
    };
    let mut judgement = (kind.admit)(&submission);
    // A patch would drop such a field, or the schema would refuse it without our other findings.
    let faults = [ErrorKind::Unknown, ErrorKind::WrongType, ErrorKind::Required];
    if phase == Phase::Mutate && !faults.into_iter().any(|fault| judgement.findings.has(fault)) {
        return Ok(Verdict::Patch(judgement.patch(object)));
    }
    if request.new_spec().is_none() {
        // Like any annotation, an approval can be set on an invalid object.
        judgement.findings = Findings::default();
    }
    if let Some(cluster) = cluster {
        let old = request.old_object.as_ref().filter(|_| !request.is_approval());
        let known = old.map(|old| kind.grants(&key, &old["spec"])).unwrap_or_default();
        let (requester, mut asked) = (Requester::new(cluster, &request.user_info), HashSet::new());
        let (mut grants, rights) = (Grants::new(), (kind.rights)(&key, &object["spec"]));
        for right in rights.iter().filter(|right| !known.contains(&right.grant())) {
            if asked.insert((right.verb, right.on.plural, right.on.key.clone())) {
                judgement.findings.errors.extend(requester.lacks(right).await?);
            }
            grants.insert(right.grant());
        }
        if judgement.findings.errors.is_empty() && !rights.is_empty() {
            let outcome = Outcome { object: key.clone(), has_new: !grants.is_empty(), grants };
            cluster
                .recorder
                .record(kinds::kind(kind.api_version, kind.kind(), kind.plural()), request, outcome)
                .await?;
        }
    }
    Ok(Verdict::Judged { name: key.name, findings: judgement.findings })
}

async fn look_up(
    Lookup { api_version, kind, plural, key }: &Lookup,
    client: &Client,
) -> Result<Option<Value>, kube::Error> {
    // The names go into a URL.
    if parse_object_name(&key.name).is_err() || !(key.namespace.is_empty() || parse_label(&key.namespace).is_ok()) {
        return Ok(None);
    }
    match kinds::optional(api_version, kind, plural).within(client, &key.namespace).get(&key.name).await {
        Ok(object) => Ok(Some(json!(object))),
        // The cluster may lack the kind too.
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(None),
        Err(error) => Err(error),
    }
}
