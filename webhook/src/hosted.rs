//! The review of our annotations on a control plane's object. The controller acts on them with its own rights, so their author
//! must have the rights to do the same by hand. What is merely wrong is a warning here, and an Event later.

use serde_json::Value;
use tombolo_api::{
    InfraKind,
    field::{ErrorKind, FieldError, Findings},
    grant::{Grants, Reference},
    hosted::{HostedCluster, InfraRequest, ProvisionedInfra, annotations, provisioned_for},
    infra::{Claim, paths},
    kinds::INFRA,
    meta,
    value::{ObjectKey, parse_object_name},
};
use tombolo_runtime::cluster::Apis;

use crate::{
    cluster::Cluster,
    network::grants_of,
    records::Outcome,
    review::{Request, Response},
    rights::{Answer, Before, Requester, Right},
};

pub async fn review(request: &Request, object: &Value, cluster: &Cluster) -> Result<Response, kube::Error> {
    let metadata = &object["metadata"];
    let key =
        ObjectKey::new(request.namespace.as_deref().unwrap_or_default(), metadata["name"].as_str().unwrap_or_default());
    let Some(new) = HostedCluster::read(key.clone(), object) else { return Ok(Response::allowed()) };
    let old = request.old_object.as_ref().and_then(|old| HostedCluster::read(key.clone(), old));
    let requester = Requester::new(cluster, &request.user_info);
    let mut found = new.warnings(object);

    // With a generated name there is none, and the name goes into a URL.
    let stored = match (&new.request, parse_object_name(&key.name)) {
        (InfraRequest::Provision(_), Ok(name)) => INFRA.within(&cluster.client, &key.namespace).get_opt(&name).await?,
        _ => None,
    };
    // What someone else's Infra of that name was granted is not this cluster's.
    let is_its_own =
        |it: &Value| it["status"]["provisioned"] == true && provisioned_for(&meta::of(it)) == Some(new.kind);
    let stored = stored.map(Value::from).filter(is_its_own);
    let is_made = stored.is_some() && old.as_ref().is_some_and(|old| matches!(old.request, InfraRequest::Provision(_)));
    let own = matches!(new.request, InfraRequest::Provision(_))
        .then(|| (annotations::CIDR, if is_made { "patch" } else { "create" }, key.clone()));
    let named = annotations::named_infra(&metadata["annotations"], &key.namespace);
    let user = request.user_info.username.as_deref().unwrap_or_default();
    let mut grants = Grants::from_iter(new.request_grant());
    let namespace = new.control_plane.namespace.clone();
    let reach = match new.owns_services() {
        true => Answer::OwnControlPlane,
        false => requester.ask(&Right::ReachNamespace(namespace.clone()), &key.namespace).await?,
    };
    // An admin who fixes another annotation does not approve the cluster.
    let is_new_request = old.as_ref().is_none_or(|old| old.request_grant() != new.request_grant());
    let approves = request.old_object.is_none()
        || request.is_approval()
        || (is_new_request && cluster.namespace(&namespace).is_some());
    grants.extend((approves && reach == Answer::Granted).then(|| new.namespace_grant()));
    if request.is_approval() && requester.ask(&Right::UseExternal, &key.namespace).await? == Answer::Granted {
        grants.insert(new.endpoints_grant());
    }
    for (annotation, verb, infra) in own.into_iter().chain(named.map(|infra| (annotations::INFRA, "patch", infra))) {
        let mut refuse =
            |detail| found.errors.push(FieldError::new(ErrorKind::Forbidden, &annotations::path(annotation), detail));
        if !requester.may_on_infra(verb, &infra).await? {
            refuse(format!("user {user:?} may not {verb} Infra {infra}, which this annotation would do for them"));
        }
        // A namespace that is yet to come gets no grant, so the controller waits for a control plane that points back.
        let is_new = old.as_ref().is_none_or(|old| old.request != new.request || old.infra() != Some(&infra));
        if is_new && reach == Answer::Refused && cluster.namespace(&namespace).is_some() {
            refuse(requester.cannot_reach(&namespace, &key.namespace));
        }
        grants.insert(new.membership_grant(&infra));
    }
    let claim = match &new.request {
        InfraRequest::Provision(manifest) => {
            check_infra((&manifest.value(), stored), request, cluster, &mut grants, &mut found).await?
        }
        InfraRequest::Attach(infra) => cluster.networks.infras.get(infra).and_then(|infra| infra.claim().cloned()),
        InfraRequest::Unclear => None,
    };
    // An Infra's addresses are not for someone who may not join it, and an old fault blocks no other edit.
    let is_new =
        is_new_request || old.is_some_and(|old| old.control_plane.ingress.address != new.control_plane.ingress.address);
    found.errors.extend(claim.filter(|_| is_new && found.errors.is_empty()).and_then(|it| new.apps_address_error(&it)));
    if let Some(infra) = new.infra().filter(|_| found.errors.is_empty()) {
        cluster.recorder.record(new.kind, request, Outcome { object: infra.clone(), grants, has_new: true }).await?;
    }
    Ok(Response::Evaluated { name: key.name, findings: found })
}

/// Checks the rights to what the cluster's own Infra refers to. Returns what that would use of its network.
async fn check_infra(
    (manifest, stored): (&Value, Option<Value>),
    request: &Request,
    cluster: &Cluster,
    grants: &mut Grants,
    found: &mut Findings,
) -> Result<Option<Claim>, kube::Error> {
    let (requester, earlier) = (Requester::new(cluster, &request.user_info), &grants_of(stored.as_ref()));
    let infra = ProvisionedInfra::new(manifest, stored.as_ref());
    let key = &infra.new.key;
    let view = cluster.view(InfraKind::attachment_lookups(key, &infra.new.spec.network_config)).await?;
    let [as_defaults, as_written] = infra.admit(&view);
    let before = Before { plan: as_defaults.old_draft.as_ref(), grants: earlier, is_approval: request.is_approval() };
    let mut may_use_attachment = true;
    // With no draft the Infra is not written, and fixing it changes an annotation.
    for plan in [&as_defaults.draft, &as_written.draft].into_iter().flatten() {
        let checked = requester.check(plan, &before, &key.namespace).await?;
        // The cluster's grants must be enough to make the Infra again. Those for its control plane are its own.
        let references = Reference::all(plan, &key.namespace).into_iter().filter(|(path, it)| {
            *path != paths::CONTROL_PLANE_NAMESPACE && !matches!(it, Reference::ManualEndpoints(_))
        });
        let find =
            |it: Reference| [&checked.grants, earlier].iter().find_map(|all| it.find(&plan.attachment, all).cloned());
        grants.extend(references.filter_map(|(_, it)| find(it)));
        for error in checked.errors {
            may_use_attachment &= error.path != paths::ATTACHMENT;
            let is_checked_above = error.path == paths::CONTROL_PLANE_NAMESPACE;
            let error = FieldError { path: annotations::behind(&error.path), ..error };
            found.errors.extend((!is_checked_above && !found.errors.contains(&error)).then_some(error));
        }
    }
    // What an attachment holds is not for someone who may not refer to it.
    let may_read = |error: &&FieldError| error.path != paths::ATTACHMENT || may_use_attachment;
    ProvisionedInfra::warn(as_defaults.findings.errors.iter().filter(may_read), found);
    Ok(as_defaults.plan().and_then(Claim::of))
}
