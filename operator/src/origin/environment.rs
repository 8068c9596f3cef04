//! Reading ConfigMaps and Secrets. A Secret's values are held only in memory, and appear in no message.

use crate::{
    api::{self, in_time},
    site::Site,
};
use decent_crds::{EXPORT_ANNOTATION, access::TOKEN_SECRET};
use decent_model::{EnvFrom, EnvVar, KeyRef, Name, is_settable};
use decent_protocol::{owner::Stall, wire::Variables};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::Api;
use std::{
    collections::{BTreeMap, HashMap, hash_map::Entry},
    sync::Arc,
};

/// Linux refuses a longer variable, and an offer must fit one request.
const MAX_VALUE: usize = 120 << 10;
const MAX_BYTES: usize = 1 << 20;

pub type Values = BTreeMap<String, Vec<u8>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    ConfigMap,
    Secret,
}

pub fn missing(message: String) -> Stall {
    Stall { reason: "InputMissing", message }
}

pub fn unreadable(error: impl std::fmt::Display) -> Stall {
    Stall {
        reason: "InputUnreadable",
        message: decent_protocol::wire::brief(&format!("{error:#}")),
    }
}

/// Reads each object of one namespace once.
pub struct Objects<'a> {
    site: &'a Site,
    namespace: &'a Name,
    read: HashMap<(Kind, String), Values>,
    /// Each Secret that has been read, with the other sites that it may go to.
    exports: BTreeMap<String, Vec<String>>,
}

impl<'a> Objects<'a> {
    pub fn new(site: &'a Site, namespace: &'a Name) -> Self {
        Self { site, namespace, read: HashMap::new(), exports: BTreeMap::new() }
    }

    pub async fn all(&mut self, kind: Kind, name: &str) -> Result<&Values, Stall> {
        let new = match self.read.entry((kind, name.into())) {
            Entry::Occupied(known) => return Ok(known.into_mut()),
            Entry::Vacant(new) => new,
        };
        let (client, namespace) = (self.site.client.clone(), self.namespace);
        let absent = || missing(format!("the namespace {namespace} has no {kind:?} {name}"));
        let binary = |data: Option<BTreeMap<_, k8s_openapi::ByteString>>| {
            data.into_iter().flatten().map(|(key, it)| (key, it.0))
        };
        if kind == Kind::ConfigMap {
            let found =
                in_time(Api::<ConfigMap>::namespaced(client, namespace).get_opt(name)).await;
            let ConfigMap { data, binary_data, .. } =
                found.map_err(unreadable)?.ok_or_else(absent)?;
            let text = data.into_iter().flatten().map(|(key, text)| (key, text.into_bytes()));
            return Ok(new.insert(text.chain(binary(binary_data)).collect()));
        }
        if **namespace == self.site.namespace || name == TOKEN_SECRET {
            return Err(unreadable(format!(
                "the Secret {name} may be the operator's own, so no job may use it"
            )));
        }
        let secret = match in_time(Api::<Secret>::namespaced(client, namespace).get_opt(name)).await
        {
            Err(error) if api::has_code(&error, 403) => Err(unreadable(format!(
                "the operator may not read the Secret {name}; bind the ClusterRole decentsched-secrets to it in the namespace {namespace}"
            ))),
            found => found.map_err(unreadable)?.ok_or_else(absent),
        }?;
        let marked =
            secret.metadata.annotations.and_then(|mut notes| notes.remove(EXPORT_ANNOTATION));
        let sites = marked.iter().flat_map(|list| list.split(',')).map(|site| site.trim().into());
        self.exports.insert(name.into(), sites.collect());
        Ok(new.insert(binary(secret.data).collect()))
    }

    pub async fn one(
        &mut self,
        kind: Kind,
        KeyRef { name, key }: &KeyRef,
    ) -> Result<Vec<u8>, Stall> {
        let value = self.all(kind, name).await?.get(key).cloned();
        value.ok_or_else(|| missing(format!("the {kind:?} {name} has no key {key}")))
    }
}

pub struct Environment {
    pub variables: Variables,
    exports: BTreeMap<String, Vec<String>>,
}

impl Environment {
    /// Why it may not be sent to another site.
    pub fn bar(&self, site: &Name) -> Option<String> {
        let (name, _) =
            self.exports.iter().find(|(_, sites)| !decent_model::admits(sites, site))?;
        Some(format!(
            "the Secret {name} is not marked to go to site {site}, by the annotation {EXPORT_ANNOTATION}"
        ))
    }
}

pub async fn read(
    site: Arc<Site>,
    namespace: Name,
    whole: Vec<EnvFrom>,
    single: Vec<EnvVar>,
) -> Result<Environment, Stall> {
    let _turn = site.origin.readers.acquire().await;
    let (mut objects, mut values) = (Objects::new(&site, &namespace), Values::new());
    for EnvFrom { config_map_ref, secret_ref } in whole {
        for (kind, object) in [(Kind::ConfigMap, config_map_ref), (Kind::Secret, secret_ref)] {
            if let Some(object) = object {
                values.extend(objects.all(kind, &object.name).await?.clone());
            }
        }
    }
    for (name, from) in single.into_iter().filter_map(|it| Some((it.name, it.value_from?))) {
        for (kind, key) in
            [(Kind::ConfigMap, from.config_map_key_ref), (Kind::Secret, from.secret_key_ref)]
        {
            if let Some(key) = key {
                values.insert(name.clone(), objects.one(kind, &key).await?);
            }
        }
    }
    if values.iter().map(|(name, value)| name.len() + value.len()).sum::<usize>() > MAX_BYTES {
        return Err(unreadable("its variables come to more than 1 MiB"));
    }
    let variable = |(name, value): (String, Vec<u8>)| {
        let text = String::from_utf8(value)
            .ok()
            .filter(|text| text.len() <= MAX_VALUE && is_settable(&name, text));
        let why = || {
            unreadable(format!(
                "{name} cannot be a variable: its name is reserved, or its value is not text of at most 120 KiB"
            ))
        };
        text.ok_or_else(why).map(|text| (name.clone(), text))
    };
    let variables = Variables(values.into_iter().map(variable).collect::<Result<_, _>>()?);
    Ok(Environment { variables, exports: objects.exports })
}
