use std::{
    collections::BTreeSet,
    net::{IpAddr, Ipv4Addr},
    sync::Arc,
};

use futures::channel::mpsc::UnboundedReceiver;
use ipnet::Ipv4Net;
use kube::{Client, runtime::events::Recorder};
use tokio::sync::Notify;
use tombolo_api::{
    attachment::{Attachment, NetworkId},
    dataplane::UID_LABEL,
    hosted::HostedCluster,
    infra::Lookup,
    value::ObjectKey,
};
use tombolo_runtime::{
    cluster::{
        Annotated, AttachmentEntry, Cache, EndpointPorts, GrantStore, Instance, ManualSlice, Networks, NicPolicy,
        OwnRanges, Projection, Service, Watch, kinds,
    },
    reconcile::{children::Children, metrics::Metrics, owner::MANAGER, writer::Writer},
};

use super::{
    allowlist::Allowlist,
    claims::Claims,
    dependency::{Dependency, Triggers},
    grant_records::GrantRecords,
    hosted::{KONNECTIVITY_ROUTE, PlaneOwner, RouteHost},
    isolation::ClusterNetwork,
    ledgers::Ledgers,
    machines::Defined,
    oooi,
    pod::Pod,
    policies::Policy,
    reloads::Reloads,
    stored::Stored,
};
use crate::{Options, Settings, WatchedNamespaces};

/// What every reconcile shares.
pub struct Context {
    pub(super) client: Client,
    pub(super) settings: Settings,
    pub(super) watched: WatchedNamespaces,
    pub(super) shared_attachment_namespaces: Vec<String>,
    pub(super) metrics: Metrics,
    pub(super) triggers: Triggers,
    pub(super) infras: Cache<Stored>,
    pub(super) writer: Writer,
    pub(super) children: Children,
    pub(super) claims: Claims,
    pub(super) grant_records: GrantRecords,
    pub(super) ledgers: Ledgers,
    pub(super) networks: Networks,
    pub(super) pods: Cache<Pod>,
    pub(super) oooi: Cache<oooi::Server>,
    pub(super) hosted: Cache<Annotated>,
    pub(super) reloads: Reloads,
    pub(super) recorder: Recorder,
    /// Signalled when an Infra or a pod may have gone.
    pub(super) departures: Arc<Notify>,
    services: Cache<Service>,
    endpoints: Cache<EndpointPorts>,
    manual_slices: Cache<ManualSlice>,
    allowlist: Cache<Allowlist>,
    cluster_network: Cache<ClusterNetwork>,
    ranges: OwnRanges,
    policies: Cache<Policy>,
    plane_owners: Cache<PlaneOwner>,
    routes: Cache<RouteHost>,
    instances: Cache<Instance>,
    virtual_machines: Cache<Defined>,
}

/// Whom the watches' changes concern.
pub struct Changes {
    pub(super) infras: UnboundedReceiver<ObjectKey>,
    pub(super) hosted_clusters: UnboundedReceiver<ObjectKey>,
}

impl Context {
    /// Starts the watches.
    pub fn watch(options: Options, metrics: Metrics) -> (Self, Changes) {
        let Options { client, namespace, settings, watched, ranges, shared_attachment_namespaces, .. } = options;
        let (triggers, woken) = Triggers::new();
        let departures = Arc::new(Notify::new());
        let watch = |kind| Watch::new(&client, kind);
        let (on_infra, on_pod, pod_triggers) = (departures.clone(), departures.clone(), triggers.clone());
        let (provisioner, hosted_clusters) = Triggers::new();
        let (on_provisioned, on_hosted, on_attachment, on_instance) =
            (provisioner.clone(), triggers.clone(), triggers.clone(), triggers.clone());
        let (on_grant, on_slice) = ([triggers.clone(), provisioner.clone()], triggers.clone());
        let in_control_plane = |key: ObjectKey| Dependency::ControlPlane(key.namespace);
        let hosted = watch(kinds::HOSTED_CLUSTER).start_with(move |key, Annotated(cluster): &Annotated| {
            provisioner.wake(key);
            if let Some(infra) = cluster.infra() {
                on_hosted.wake(infra);
                provisioner.wake(infra);
            }
        });
        let (guests, on_oooi) = (hosted.clone(), triggers.clone());
        let (mut infra_watch, on_stored) = (watch(kinds::INFRA), triggers.clone());
        let (on_service, on_endpoints, on_nic) = (triggers.clone(), triggers.clone(), triggers.clone());
        let ((children, ledgers), on_ranges) = (super::children::watches(&client), triggers.clone());
        let context = Self {
            ledgers,
            grant_records: GrantRecords::watch(GrantStore::new(&client, &namespace), &metrics, move |infra| {
                on_grant.iter().for_each(|queue| queue.wake(infra));
            }),
            manual_slices: ManualSlice::watch(&client)
                .start_with(move |_, slice: &ManualSlice| on_slice.changed(&Dependency::Service(slice.0.clone()))),
            ranges: OwnRanges::watch(&client, ranges, move || on_ranges.changed(&Dependency::Ranges)),
            cluster_network: topical(watch(kinds::NETWORK_OPERATOR).named("cluster"), &triggers, |_| {
                Dependency::OpenShift
            }),
            infras: infra_watch.also_fill(move |key, _| on_stored.wake(key)),
            writer: Writer::new(&client, &metrics),
            hosted,
            plane_owners: topical(watch(kinds::HOSTED_CONTROL_PLANE).metadata_only(), &triggers, in_control_plane),
            routes: topical(watch(kinds::ROUTE).named(KONNECTIVITY_ROUTE), &triggers, in_control_plane),
            instances: watch(kinds::VM_INSTANCE).start_with(move |key, instance: &Instance| {
                on_instance.changed(&Dependency::VirtualMachine(key.clone()));
                on_instance.changed(&Dependency::InstancesIn(key.namespace.clone()));
                instance
                    .cards
                    .iter()
                    .for_each(|card| on_instance.changed(&Dependency::Instances(card.attachment.clone())));
            }),
            virtual_machines: topical(watch(kinds::VM).metadata_only(), &triggers, Dependency::VirtualMachine),
            reloads: Reloads::default(),
            recorder: Recorder::new(client.clone(), MANAGER.into()),
            children: Children::watch(kinds::INFRA, children, &client, &metrics, &triggers),
            claims: Claims::watch(&client, namespace, &metrics, &triggers),
            networks: Networks {
                attachments: watch(kinds::ATTACHMENT).start_with(
                    move |key, AttachmentEntry(attachment): &AttachmentEntry| {
                        on_attachment.changed(&Dependency::Attachment(key.clone()));
                        // Each Infra derives one, which no VM uses.
                        if !attachment.is_derived {
                            on_attachment.changed(&Dependency::Network(attachment.network()));
                        }
                    },
                ),
                nic_policies: watch(kinds::NIC_POLICY).start_with(move |_, policy: &NicPolicy| {
                    on_nic.changed(&Dependency::NicPolicies(policy.resource.clone()));
                }),
                infras: infra_watch.start_with(move |key, _| {
                    on_infra.notify_one();
                    on_provisioned.wake(key);
                    guests.by_index(&key.to_string()).iter().for_each(|(guest, _)| on_provisioned.wake(guest));
                }),
            },
            pods: watch(kinds::POD).labelled(UID_LABEL).start_with(move |_, pod: &Pod| {
                pod_triggers.wake(&pod.owner);
                on_pod.notify_one();
            }),
            oooi: watch(kinds::POD).labelled(oooi::SELECTOR).start_with(move |_, server: &oooi::Server| {
                server.infra.iter().for_each(|infra| on_oooi.wake(infra));
            }),
            services: watch(kinds::SERVICE).start_with(move |key, service: &Service| {
                on_service.changed(&Dependency::Service(key.clone()));
                if service.router_of.is_some() {
                    on_service.changed(&Dependency::ControlPlane(key.namespace.clone()));
                }
            }),
            endpoints: watch(kinds::ENDPOINT_SLICE).start_with(move |key, ports: &EndpointPorts| {
                on_endpoints.changed(&Dependency::Endpoints(ObjectKey::new(&key.namespace, &*ports.service)));
            }),
            allowlist: topical(Allowlist::watch(&client), &triggers, |_| Dependency::OpenShift),
            policies: topical(watch(kinds::NETWORK_POLICY), &triggers, |key| Dependency::Policies(key.namespace)),
            client,
            settings,
            watched,
            shared_attachment_namespaces,
            metrics,
            triggers,
            departures,
        };
        (context, Changes { infras: woken, hosted_clusters })
    }

    pub fn readiness(&self) -> Result<(), String> {
        let synced = [
            self.children.is_synced(),
            self.claims.is_synced(),
            self.networks.attachments.is_synced(),
            self.networks.infras.is_synced(),
            self.pods.is_synced(),
            self.oooi.is_synced(),
            self.services.is_synced(),
            self.endpoints.is_synced(),
            self.manual_slices.is_synced(),
            self.grant_records.is_synced(),
            self.allowlist.is_synced(),
            self.cluster_network.is_synced(),
            self.ranges.is_synced(),
            self.networks.nic_policies.is_synced(),
            self.policies.is_synced(),
            self.hosted.is_synced(),
            self.plane_owners.is_synced(),
            self.routes.is_synced(),
            self.instances.is_synced(),
            self.virtual_machines.is_synced(),
        ];
        if synced.contains(&false) { Err("still reading the cluster".to_owned()) } else { Ok(()) }
    }

    /// Drops what is remembered of an Infra that has gone.
    pub(super) fn forget(&self, infra: &ObjectKey) {
        self.triggers.forget(infra);
        self.writer.forget(infra);
    }

    /// Starts one Infra's reconcile afresh.
    pub(super) fn reader<'a>(&'a self, infra: &'a ObjectKey) -> Reader<'a> {
        self.triggers.forget(infra);
        Reader { context: self, infra }
    }
}

fn topical<T: Projection>(watch: Watch, triggers: &Triggers, topic: fn(ObjectKey) -> Dependency) -> Cache<T> {
    let triggers = triggers.clone();
    watch.start_with(move |key, _| triggers.changed(&topic(key.clone())))
}

/// Reads other people's objects for one Infra, which is woken when one of them changes.
pub(super) struct Reader<'a> {
    pub context: &'a Context,
    pub infra: &'a ObjectKey,
}

impl Reader<'_> {
    pub fn service(&self, key: &ObjectKey) -> Option<Arc<Service>> {
        self.context.triggers.depend_on(self.infra, Dependency::Service(key.clone()));
        self.context.services.get(key)
    }

    /// The Service that has this cluster IP.
    pub fn service_at(&self, address: IpAddr) -> Option<ObjectKey> {
        self.context.services.by_index(&address.to_string()).pop().map(|(key, _)| key)
    }

    pub fn has_manual_endpoints(&self, key: &ObjectKey) -> bool {
        self.service(key).is_some_and(|service| service.has_manual_endpoints(key, &self.context.manual_slices))
    }

    pub fn is_in_cluster(&self, address: IpAddr) -> bool {
        self.context.triggers.depend_on(self.infra, Dependency::Ranges);
        self.context.ranges.contain(address, &self.context.services)
    }

    /// The numbers that a Service's port of this name has on its pods.
    pub fn endpoint_ports(&self, service: &ObjectKey, name: &str) -> BTreeSet<u16> {
        self.context.triggers.depend_on(self.infra, Dependency::Endpoints(service.clone()));
        self.context
            .endpoints
            .by_index(&service.to_string())
            .iter()
            .filter_map(|(_, ports)| ports.number(name))
            .collect()
    }

    /// The copy of a hosted cluster's router's LoadBalancer Service.
    pub fn router_mirror(&self, namespace: &str, infra_id: &str) -> Option<Arc<Service>> {
        self.context.triggers.depend_on(self.infra, Dependency::ControlPlane(namespace.to_owned()));
        self.context
            .services
            .by_index(&Service::router_index_key(namespace, infra_id))
            .pop()
            .map(|(_, service)| service)
    }

    /// `None` unless this is OpenShift.
    pub fn allowlist(&self) -> Option<Arc<Allowlist>> {
        self.context.triggers.depend_on(self.infra, Dependency::OpenShift);
        self.context.allowlist.get(&Allowlist::key())
    }

    /// Whether OpenShift's configuration has its nodes forward packets.
    pub fn nodes_forward(&self) -> bool {
        self.context.triggers.depend_on(self.infra, Dependency::OpenShift);
        self.context.cluster_network.get(&ObjectKey::new("", "cluster")).is_some_and(|network| network.nodes_forward)
    }

    pub fn node_addresses(&self) -> Vec<Ipv4Addr> {
        self.context.triggers.depend_on(self.infra, Dependency::Ranges);
        self.context.ranges.node_addresses()
    }

    /// Those that name this Infra, which wake it of their own accord.
    pub fn hosted_clusters(&self) -> Vec<HostedCluster> {
        let guests = self.context.hosted.by_index(&self.infra.to_string()).into_iter();
        guests
            .filter(|(key, _)| self.context.watched.contains(&key.namespace))
            .map(|(_, cluster)| cluster.0.clone())
            .collect()
    }

    pub fn plane_owners(&self, namespace: &str) -> Vec<String> {
        self.context.triggers.depend_on(self.infra, Dependency::ControlPlane(namespace.to_owned()));
        self.context.plane_owners.by_index(namespace).into_iter().map(|(_, owner)| owner.0.clone()).collect()
    }

    pub fn route_host(&self, route: &ObjectKey) -> Option<String> {
        self.context.triggers.depend_on(self.infra, Dependency::ControlPlane(route.namespace.clone()));
        self.context.routes.get(route).map(|host| host.0.clone())
    }

    pub fn attachments_on(&self, network: &NetworkId) -> BTreeSet<ObjectKey> {
        self.context.triggers.depend_on(self.infra, Dependency::Network(network.clone()));
        self.context.networks.attachments_on(network)
    }

    pub fn instances_on(&self, attachment: &ObjectKey) -> Vec<(ObjectKey, Arc<Instance>)> {
        self.context.triggers.depend_on(self.infra, Dependency::Instances(attachment.clone()));
        self.context.instances.by_index(&attachment.to_string())
    }

    pub fn instances_in(&self, namespace: &str) -> Vec<(ObjectKey, Arc<Instance>)> {
        self.context.triggers.depend_on(self.infra, Dependency::InstancesIn(namespace.to_owned()));
        self.context.instances.by_index(namespace)
    }

    pub fn instance(&self, vm: &ObjectKey) -> Option<Arc<Instance>> {
        self.context.triggers.depend_on(self.infra, Dependency::VirtualMachine(vm.clone()));
        self.context.instances.get(vm)
    }

    pub fn is_defined(&self, vm: &ObjectKey) -> bool {
        self.context.triggers.depend_on(self.infra, Dependency::VirtualMachine(vm.clone()));
        self.context.virtual_machines.get(vm).is_some()
    }

    pub fn policies(&self, namespace: &str) -> Vec<Arc<Policy>> {
        self.context.triggers.depend_on(self.infra, Dependency::Policies(namespace.to_owned()));
        self.context.policies.by_index(namespace).into_iter().map(|(_, policy)| policy).collect()
    }
}

/// It shows no neighbours: the claim decides between them.
impl Lookup for Reader<'_> {
    fn attachment(&self, key: &ObjectKey) -> Option<Arc<Attachment>> {
        self.context.triggers.depend_on(self.infra, Dependency::Attachment(key.clone()));
        self.context.networks.attachment(key)
    }

    fn cluster_range_in(&self, subnet: Ipv4Net) -> Option<String> {
        self.context.triggers.depend_on(self.infra, Dependency::Ranges);
        self.context.ranges.overlap(subnet, &self.context.services)
    }

    fn is_vfio(&self, resource: &str) -> bool {
        self.context.triggers.depend_on(self.infra, Dependency::NicPolicies(resource.to_owned()));
        self.context.networks.is_vfio(resource)
    }
}
