//! The requester's right to what an Infra refers to. Without this, anyone who may create an Infra could expose any
//! Service to a VLAN.

use k8s_openapi::api::{
    authentication::v1::UserInfo,
    authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec},
};
use kube::{Api, ResourceExt};
use tombolo_api::{
    field::{ErrorKind, FieldError, FieldPath},
    hosted::OWNER_ANNOTATION,
    infra::{FALLBACK_NAMESPACE, Plan, paths},
    optional,
    value::{ObjectKey, Target},
};
use tombolo_cluster::kinds::{self, Kind};

use crate::cluster::Cluster;

/// A reference that needs a right.
#[derive(PartialEq)]
struct Reference {
    right: Right,
    /// What is referred to. An update needs the right only for what is new.
    subject: String,
}

#[derive(Clone, PartialEq)]
enum Right {
    UseAttachment(ObjectKey),
    ReachNamespace(String),
    UseExternal,
}

pub struct Requester<'a> {
    cluster: &'a Cluster,
    user: &'a UserInfo,
}

impl<'a> Requester<'a> {
    pub fn new(cluster: &'a Cluster, user: &'a UserInfo) -> Self {
        Self { cluster, user }
    }

    pub async fn may_read(&self, infra: &ObjectKey) -> Result<bool, kube::Error> {
        // What the controller is told ends up in an Event that a tenant reads.
        Ok(!self.is_trusted() && self.may_on_infra("get", infra).await?)
    }

    pub fn is_trusted(&self) -> bool {
        self.user.username.is_some() && self.user.username == self.cluster.trusted_user
    }

    pub async fn may_on_infra(&self, verb: &str, infra: &ObjectKey) -> Result<bool, kube::Error> {
        self.may(verb, kinds::INFRA, Some(&infra.namespace), Some(&infra.name), None).await
    }

    /// Whether the requester may expose the Services of `namespace` from `home`.
    pub async fn may_reach(&self, namespace: &str, home: &str) -> Result<bool, kube::Error> {
        let may_forward = self.may("create", kinds::POD, Some(namespace), None, Some("portforward")).await?;
        Ok(may_forward || self.hosts_cluster_of(namespace, home).await?)
    }

    pub fn cannot_reach(&self, namespace: &str, home: &str) -> String {
        let user = self.user.username.as_deref().unwrap_or_default();
        format!(
            "user {user:?} may not expose Services of namespace {namespace:?}: that needs \"create\" on \
                 pods/portforward there, or a HostedControlPlane there whose HostedCluster is in {home:?}"
        )
    }

    /// The error, if the requester lacks a right that an optional kind asks for.
    pub async fn lacks(&self, right: &optional::Right) -> Result<Option<FieldError>, kube::Error> {
        let optional::Right { verb, on, path, because } = right;
        let [namespace, name] = [&on.key.namespace, &on.key.name].map(|it| (!it.is_empty()).then_some(it.as_str()));
        if self.may(verb, kinds::kind(on.api_version, on.kind, on.plural), namespace, name, None).await? {
            return Ok(None);
        }
        let user = self.user.username.as_deref().unwrap_or_default();
        let named = name.map(|name| format!(" named {name:?}")).unwrap_or_default();
        let place = namespace.map(|namespace| format!(" in namespace {namespace:?}")).unwrap_or_default();
        let detail = format!("user {user:?} needs the verb {verb:?} on {}{named}{place}: {because}", on.plural);
        Ok(Some(FieldError::new(ErrorKind::Forbidden, path, detail)))
    }

    /// An error for each new reference that the requester has no right to.
    pub async fn check(&self, plan: &Plan, old: Option<&Plan>, home: &str) -> Result<Vec<FieldError>, kube::Error> {
        if self.is_trusted() {
            return Ok(Vec::new());
        }
        // On another attachment, everything is exposed to other VMs, and so counts as new.
        let same_attachment = |old: &&Plan| {
            old.attachment.name == plan.attachment.name
                && (old.attachment.namespace.is_none() || old.attachment.namespace == plan.attachment.namespace)
        };
        let known = old.filter(same_attachment).map(|old| self.references(old, home)).unwrap_or_default();
        let mut answers: Vec<(Right, bool)> = Vec::new();
        let mut errors: Vec<FieldError> = Vec::new();
        for (path, reference) in self.references(plan, home) {
            if known.iter().any(|(_, known)| *known == reference) || errors.iter().any(|error| error.path == path) {
                continue;
            }
            let has_right = match answers.iter().find(|(right, _)| *right == reference.right) {
                Some((_, answer)) => *answer,
                None => self.has(&reference.right, home).await?,
            };
            if !has_right {
                errors.push(FieldError::new(ErrorKind::Forbidden, &path, self.refusal(&reference, plan, home)));
            }
            answers.push((reference.right, has_right));
        }
        Ok(errors)
    }

    fn references(&self, plan: &Plan, home: &str) -> Vec<(FieldPath, Reference)> {
        let mut references = Vec::new();
        let mut add = |path: &FieldPath, right, subject| references.push((path.clone(), Reference { right, subject }));
        // A bare name that is found nowhere yet may later be found in the fallback namespace, with nobody asking.
        let attachment = plan.attachment.key(FALLBACK_NAMESPACE);
        if attachment.namespace != home && !self.cluster.shared_attachment_namespaces.contains(&attachment.namespace) {
            add(&paths::ATTACHMENT, Right::UseAttachment(attachment.clone()), attachment.to_string());
        }
        for route in plan.routes() {
            match &route.target {
                Target::Service { service, .. } if service.namespace == home => {}
                Target::Service { service, .. } => {
                    add(&route.path, Right::ReachNamespace(service.namespace.clone()), route.target.to_string());
                }
                outside => add(&route.path, Right::UseExternal, format!("the target {outside}, which is no Service")),
            }
        }
        for (path, upstream) in plan.dns.iter().flat_map(|dns| &dns.upstreams) {
            if self.cluster.ranges.contain(upstream.ip(), &self.cluster.services) {
                add(
                    path,
                    Right::UseExternal,
                    format!("the upstream {upstream}, which is inside the cluster's own ranges"),
                );
            }
        }
        if plan.allow_unisolated {
            add(&paths::ALLOW_UNISOLATED, Right::UseExternal, "a VLAN that is not isolated".to_owned());
        }
        references
    }

    async fn has(&self, right: &Right, home: &str) -> Result<bool, kube::Error> {
        match right {
            Right::UseAttachment(key) => {
                self.may("use", kinds::ATTACHMENT, Some(&key.namespace), Some(&key.name), None).await
            }
            Right::ReachNamespace(namespace) => self.may_reach(namespace, home).await,
            Right::UseExternal => self.may("use-external", kinds::INFRA, None, None, None).await,
        }
    }

    fn refusal(&self, reference: &Reference, plan: &Plan, home: &str) -> String {
        let user = self.user.username.as_deref().unwrap_or_default();
        let subject = &reference.subject;
        match &reference.right {
            Right::UseAttachment(key) if plan.attachment.namespace.is_none() => format!(
                "no such attachment in {home:?} yet, and user {user:?} may not \"use\" {key}, which could be found \
                 instead; create it first, or write {home}/{}",
                key.name
            ),
            Right::UseAttachment(key) => format!(
                "user {user:?} may not use the attachment {key}: that needs the verb \"use\" on \
                 network-attachment-definitions in namespace {:?}",
                key.namespace
            ),
            Right::ReachNamespace(namespace) => self.cannot_reach(namespace, home),
            Right::UseExternal => format!(
                "user {user:?} may not use {subject}: that needs the verb \"use-external\" on infras, cluster-wide"
            ),
        }
    }

    /// A name's prefix proves nothing: `a-b-c` could belong to `a` or to `a-b`.
    async fn hosts_cluster_of(&self, namespace: &str, home: &str) -> Result<bool, kube::Error> {
        let api = kinds::HOSTED_CONTROL_PLANE.metadata_within(&self.cluster.client, namespace);
        match api.list(&Default::default()).await {
            Ok(planes) => Ok(planes.iter().any(|plane| {
                let owner = plane.annotations().get(OWNER_ANNOTATION).and_then(|owner| owner.split_once('/'));
                owner.is_some_and(|(namespace, _)| namespace == home)
            })),
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(false),
            Err(error) => Err(error),
        }
    }

    async fn may(
        &self,
        verb: &str,
        kind: Kind,
        namespace: Option<&str>,
        name: Option<&str>,
        subresource: Option<&str>,
    ) -> Result<bool, kube::Error> {
        let UserInfo { username: user, groups, uid, extra } = self.user.clone();
        let resource_attributes = Some(ResourceAttributes {
            verb: Some(verb.to_owned()),
            group: Some(kind.group().to_owned()),
            resource: Some(kind.plural.to_owned()),
            subresource: subresource.map(str::to_owned),
            namespace: namespace.map(str::to_owned),
            name: name.map(str::to_owned),
            ..Default::default()
        });
        let spec = SubjectAccessReviewSpec { user, groups, uid, extra, resource_attributes, ..Default::default() };
        let api = Api::<SubjectAccessReview>::all(self.cluster.client.clone());
        let answer = api.create(&Default::default(), &SubjectAccessReview { spec, ..Default::default() }).await?;
        Ok(answer.status.is_some_and(|status| status.allowed))
    }
}
