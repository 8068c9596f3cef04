//! `decent doctor`: what is wrong with an installation, and the cure. It looks with the user's own rights,
//! and says what those did not let it see.

use crate::{print, queue, results::Desk};
use anyhow::Result;
use decent_crds::{
    GROUP, Job, LEASE, Subsystem, VERSION_ANNOTATION, access::TOKEN_SECRET, definitions,
};
use decent_model::{ConditionKind, Phase, Truth, admits};
use k8s_openapi::{
    api::{
        authorization::v1::SelfSubjectAccessReview,
        coordination::v1::Lease,
        core::v1::{PersistentVolumeClaim, Pod, Service},
    },
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{Api, Client, ResourceExt, api::ListParams};
use serde::Serialize;
use serde_json::{Value, json};
use std::{collections::BTreeSet, process::ExitCode};

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Level {
    Ok,
    Note,
    Fault,
}

#[derive(Serialize)]
struct Finding {
    level: Level,
    what: String,
    cure: String,
}

struct Doctor<'a> {
    client: Client,
    home: &'a str,
    found: Vec<Finding>,
}

/// The fields of `wanted` that an installed schema lacks.
fn lacking(wanted: &Value, installed: &Value, path: &str) -> Vec<String> {
    let inner = |schema: &Value| schema.get("items").unwrap_or(schema)["properties"].clone();
    let (wanted, installed) = (inner(wanted), inner(installed));
    let of = |(name, field): (&String, &Value)| match installed.get(name) {
        Some(found) => lacking(field, found, &format!("{path}.{name}")),
        None => vec![format!("{path}.{name}")],
    };
    wanted.as_object().into_iter().flatten().flat_map(of).collect()
}

fn cure_for(cluster: &Subsystem, reason: &str, message: &str) -> String {
    let (name, says) = (cluster.name_any(), |words| message.contains(words));
    match &cluster.spec.peer {
        _ if ["Cordoned", "Draining"].contains(&reason) => format!("`decent uncordon {name}`, at the site that closed it"),
        Some(peer) if says("does not accept") => format!("site {} needs a Subsystem that names this site, with the CA that `decent-operator identity` prints here", peer.site),
        Some(peer) if says("certificate") || says("CA") => format!("put in spec.peer.ca what `decent-operator identity` prints at site {}", peer.site),
        Some(peer) if says("tenants") => format!("site {} must list this site among that Subsystem's tenants", peer.site),
        Some(_) if reason == "NotConnected" => "check spec.peer.address, that its port is open from here, and that nothing ends TLS in front of it".into(),
        Some(peer) => format!("run `decent doctor` at site {}", peer.site),
        None if says("no agent") => format!("start `decent-agent run` on its login node, or `decent-operator install-agent --subsystem {name}`"),
        None => format!("mend that on the login node, or in `kubectl edit subsystem {name}`"),
    }
}

impl Doctor<'_> {
    fn add(&mut self, level: Level, what: impl Into<String>, cure: impl Into<String>) {
        self.found.push(Finding { level, what: what.into(), cure: cure.into() });
    }

    fn check(&mut self, holds: bool, [good, bad]: [&str; 2], cure: impl Into<String>) {
        if holds { self.add(Level::Ok, good, "") } else { self.add(Level::Fault, bad, cure) }
    }

    fn seen<T>(&mut self, what: &str, answer: Result<T, impl std::fmt::Display>) -> Option<T> {
        answer
            .map_err(|_| {
                self.add(Level::Note, format!("{what} could not be read with your rights"), "")
            })
            .ok()
    }

    /// False if nothing else can work.
    async fn definitions(&mut self) -> bool {
        let is_served =
            self.client.list_api_group_resources(decent_crds::API_VERSION).await.is_ok();
        self.check(
            is_served,
            ["the CRDs are installed", "the CRDs are not installed"],
            "`helm install`, as docs/install.md says",
        );
        for (plural, wanted) in definitions::all().into_iter().filter(|_| is_served) {
            let installed = Api::<CustomResourceDefinition>::all(self.client.clone())
                .get(&format!("{plural}.{GROUP}"))
                .await;
            let Some(installed) = self.seen("the CRDs' fields", installed) else { break };
            let schema = |definition: &Value| {
                definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"].clone()
            };
            if let Some(field) =
                lacking(&schema(&wanted), &schema(&json!(installed)), plural).first()
            {
                self.add(
                    Level::Fault,
                    format!("the CRDs are older than this program, and lack {field}"),
                    "`helm upgrade`, or `decent-operator apply-crds`",
                );
            }
        }
        is_served
    }

    async fn pods(&mut self) {
        let (client, home, ours) = (
            self.client.clone(),
            self.home,
            ListParams::default().labels("app.kubernetes.io/name=decentsched"),
        );
        for pod in
            Api::<Pod>::namespaced(client.clone(), home).list(&ours).await.into_iter().flatten()
        {
            let (name, status) = (pod.name_any(), pod.status.unwrap_or_default());
            let waits = status
                .container_statuses
                .into_iter()
                .flatten()
                .find_map(|it| it.state?.waiting?.reason);
            let unplaced = status
                .conditions
                .into_iter()
                .flatten()
                .find(|it| it.type_ == "PodScheduled" && it.status == "False");
            match (waits.as_deref(), unplaced.and_then(|it| it.message)) {
                (Some(reason), _) if reason.contains("Image") => self.add(
                    Level::Fault,
                    format!("the pod {name} has no image: {reason}"),
                    "push the image, and set image.repository and image.pullSecrets",
                ),
                (Some(reason), _) => self.add(
                    Level::Fault,
                    format!("the pod {name} does not run: {reason}"),
                    format!(
                        "see `kubectl describe pod` and `kubectl logs`, with `-n {home} {name}`"
                    ),
                ),
                (_, Some(why)) => self.add(
                    Level::Fault,
                    format!("the pod {name} has no node: {why}"),
                    "mend that, or change the chart's resources and nodeSelector",
                ),
                _ => {}
            }
        }
        let claim = Api::<PersistentVolumeClaim>::namespaced(client.clone(), home)
            .get("decentsched-store")
            .await
            .ok();
        if claim.and_then(|it| it.status?.phase).is_some_and(|phase| phase != "Bound") {
            self.add(Level::Fault, "the store has no volume", "delete the claim decentsched-store, and set store.storageClass to one that this cluster has");
        }
        let service =
            json!(Api::<Service>::namespaced(client, home).get("decentsched-peers").await.ok());
        if service["spec"]["type"] == "LoadBalancer"
            && service["status"]["loadBalancer"]["ingress"].is_null()
        {
            self.add(
                Level::Fault,
                "the load balancer has no address, so peers and agents cannot dial in",
                "install a provider of them, or choose another expose.type",
            );
        }
    }

    async fn operator(&mut self, desk: &Desk) {
        let home = self.home;
        let answer = desk.greet().await.map_err(|error| format!("{error:#}"));
        let cure = format!(
            "start it, in the namespace {home} or that which --operator-namespace names, and let the apiserver reach its port 8443"
        );
        self.check(
            answer.is_ok(),
            ["the operator answers", answer.as_ref().err().map_or("", |it| it)],
            cure,
        );
        let lease = Api::<Lease>::namespaced(self.client.clone(), home).get_opt(LEASE).await;
        let version = self
            .seen("the operator's release", lease)
            .flatten()
            .and_then(|it| it.annotations().get(VERSION_ANNOTATION).cloned());
        if let Some(version) = version.filter(|version| version != env!("CARGO_PKG_VERSION")) {
            self.add(
                Level::Note,
                format!("the operator is of release {version}, and this program is not"),
                "upgrade the older",
            );
        }
        self.pods().await;
    }

    async fn rights(&mut self) {
        let namespace = self.client.default_namespace().to_owned();
        let asks = [
            (
                "create Jobs",
                json!({"verb": "create", "group": GROUP, "resource": "jobs", "namespace": namespace}),
                "edit",
            ),
            (
                "read logs and outputs",
                json!({"verb": "get", "resource": "secrets", "name": TOKEN_SECRET, "namespace": namespace}),
                "results",
            ),
        ];
        for (what, attributes, role) in asks {
            let review: SelfSubjectAccessReview =
                serde_json::from_value(json!({"spec": {"resourceAttributes": attributes}}))
                    .unwrap_or_default();
            let answer = Api::all(self.client.clone()).create(&Default::default(), &review).await;
            let words = ["may", "may not"]
                .map(|may| format!("you {may} {what} in the namespace {namespace}"));
            let cure = format!("have the ClusterRole decentsched-{role} bound to you there");
            self.check(
                answer.is_ok_and(|it| it.status.is_some_and(|it| it.allowed)),
                [&words[0], &words[1]],
                cure,
            );
        }
    }

    async fn clusters(&mut self) {
        let listed = queue::list(&Api::<Subsystem>::all(self.client.clone()), None).await;
        let Some(all) = self.seen("the Subsystems", listed) else { return };
        if all.is_empty() {
            return self.add(
                Level::Fault,
                "this site has no cluster",
                "`decent-operator install-agent`, or `decent-operator invite-peer`",
            );
        }
        let (namespace, peers) = (
            self.client.default_namespace().to_owned(),
            BTreeSet::from_iter(all.iter().filter_map(|it| Some(&it.spec.peer.as_ref()?.site))),
        );
        for cluster in &all {
            let (name, status) = (cluster.name_any(), cluster.status.clone().unwrap_or_default());
            match status.conditions.first() {
                Some(ready) if ready.status == Truth::True => {
                    self.add(Level::Ok, format!("{name} is ready, with {} nodes", status.nodes), "")
                }
                Some(ready) => {
                    let level = if cluster.spec.cordon || cluster.spec.drain {
                        Level::Note
                    } else {
                        Level::Fault
                    };
                    self.add(
                        level,
                        format!("{name} is not ready: {}", ready.message),
                        cure_for(cluster, &ready.reason, &ready.message),
                    );
                }
                None => self.add(
                    Level::Fault,
                    format!("the operator has not looked at {name}"),
                    "start the operator",
                ),
            }
            let mut own =
                cluster.spec.tenants.iter().filter(|tenant| !peers.contains(&tenant.site));
            if cluster.spec.peer.is_none()
                && !own.any(|tenant| admits(&tenant.namespaces, &namespace))
            {
                self.add(
                    Level::Note,
                    format!("the namespace {namespace} may not use {name}"),
                    "add it to that Subsystem's tenants",
                );
            }
        }
        if peers.len() == 1 {
            self.add(Level::Note, "with one peer, a job there has no witness, and waits for a person if that site is lost", "join a third site");
        }
    }

    async fn jobs(&mut self) {
        let all = queue::list(&Api::<Job>::default_namespaced(self.client.clone()), None)
            .await
            .unwrap_or_default();
        let unfinished = all.iter().filter_map(|job| {
            Some((job, job.status.as_ref().filter(|it| it.phase != Phase::Failed)?))
        });
        let troubled = unfinished.filter_map(|(job, it)| {
            Some((
                job,
                it.holding(ConditionKind::Stalled)
                    .or(it.holding(ConditionKind::CheckpointsFailing))?,
            ))
        });
        let mut reasons = BTreeSet::new();
        for (job, trouble) in troubled.filter(|(_, trouble)| reasons.insert(&trouble.reason)) {
            let name = job.name_any();
            self.add(
                Level::Note,
                format!("the job {name} is held up: {}", trouble.message),
                format!("see `decent explain {name}`, and `decent queue` for any others"),
            );
        }
    }
}

pub async fn run(
    client: Client,
    desk: &Desk,
    home: &str,
    format: Option<print::Format>,
) -> Result<ExitCode> {
    let mut doctor = Doctor { client, home, found: Vec::new() };
    let reached = doctor.client.apiserver_version().await.map_err(|error| {
        format!("the apiserver does not answer: {:#}", anyhow::Error::from(error))
    });
    doctor.check(
        reached.is_ok(),
        ["the apiserver answers", reached.as_ref().err().map_or("", |it| it)],
        "check your kubeconfig and its context, as with `kubectl version`",
    );
    if reached.is_ok() && doctor.definitions().await {
        doctor.operator(desk).await;
        doctor.rights().await;
        doctor.clusters().await;
        doctor.jobs().await;
    }
    let line = |Finding { level, what, cure }: &Finding| {
        let cure = (!cure.is_empty()).then(|| format!("       Cure: {cure}\n"));
        format!(
            "{:6} {}\n{}",
            ["ok", "note", "FAULT"][*level as usize],
            print::harmless(what),
            cure.unwrap_or_default()
        )
    };
    format.map_or_else(
        || print::text(doctor.found.iter().map(line).collect::<String>()),
        |format| print::data(&doctor.found, format),
    )?;
    Ok(u8::from(doctor.found.iter().any(|it| it.level == Level::Fault)).into())
}
