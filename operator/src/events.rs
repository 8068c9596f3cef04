//! Writing an Event, and the same to the log.

use crate::{api::in_time, site::Site};
use decent_crds::API_VERSION;
use decent_model::name_stem;
use k8s_openapi::{
    api::core::v1::{Event, EventSource, ObjectReference},
    apimachinery::pkg::apis::meta::v1::Time,
    jiff::Timestamp,
};
use kube::api::{Api, ObjectMeta, PostParams};
use tokio::sync::Semaphore;

pub struct News {
    pub is_bad: bool,
    pub reason: String,
    pub message: String,
}

/// `about` is an object's kind, namespace, name and UID.
pub fn write(
    site: &Site,
    (kind, namespace, name, uid): (&str, Option<&str>, &str, &str),
    News { is_bad, reason, message }: News,
) {
    static TURNS: Semaphore = Semaphore::const_new(4);
    tracing::info!(kind, namespace, name, reason, detail = message, "event");
    let time = Some(Time(Timestamp::now()));
    let event = Event {
        metadata: ObjectMeta {
            generate_name: Some(format!("{}-", name_stem(name, 50))),
            ..ObjectMeta::default()
        },
        involved_object: ObjectReference {
            api_version: Some(API_VERSION.into()),
            kind: Some(kind.into()),
            namespace: namespace.map(String::from),
            name: Some(name.into()),
            uid: Some(uid.into()),
            ..ObjectReference::default()
        },
        type_: Some(if is_bad { "Warning" } else { "Normal" }.into()),
        reason: Some(reason),
        message: Some(message),
        source: Some(EventSource { component: Some("decent-operator".into()), host: None }),
        first_timestamp: time.clone(),
        last_timestamp: time,
        ..Event::default()
    };
    // That is where Kubernetes keeps the Events of what has no namespace.
    let events = Api::<Event>::namespaced(site.client.clone(), namespace.unwrap_or("default"));
    tokio::spawn(async move {
        let _turn = TURNS.acquire().await;
        if let Err(error) = in_time(events.create(&PostParams::default(), &event)).await {
            tracing::warn!(%error, "cannot write an Event");
        }
    });
}
