//! What the agent's tasks share, and its answers to requests from operators.

use crate::{
    batch::Backend,
    bell,
    cache::{self, Cache},
    doctor,
    errands::{self, Errands},
    experience::Experience,
    journal,
    layout::Layout,
    placement::{self, News},
    planning::{self, Desk},
    renewal::Lanes,
    survey::{self, View},
    tidy,
    uplink::{self, Identity},
};
use anyhow::Result;
use decent_link::{Failure, Link, Reply, blocking, by_size, lock, now};
use decent_model::{Name, PlacementId, is_object_name};
use decent_protocol::{
    hosted::Hosted,
    wire::{MAX_BATCH, Offer, Request, Stay, ToAgent},
};
use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    sync::{Arc, Mutex},
    time::Duration,
};
use tokio::sync::{mpsc, oneshot};

/// The most placements that one agent holds.
const MAX_PLACEMENTS: usize = 100_000;

pub struct Settings {
    pub sidecar: PathBuf,
    pub poll: Duration,
    pub spool_delay: Duration,
    /// The most bytes that are cached though no job uses them.
    pub cache_size: u64,
}

pub struct Agent {
    pub layout: Layout,
    pub backend: Box<dyn Backend>,
    pub settings: Settings,
    pub identity: Identity,
    pub view: View,
    pub desk: Desk,
    pub experience: Experience,
    pub lanes: Lanes,
    pub cache: Cache,
    pub errands: Errands,
    pub uplink: Mutex<Option<Link>>,
    placements: Mutex<BTreeMap<PlacementId, mpsc::UnboundedSender<News>>>,
}

impl Agent {
    pub async fn serve(
        layout: Layout,
        backend: Box<dyn Backend>,
        settings: Settings,
    ) -> Result<()> {
        let entries = journal::load(&layout)?;
        journal::keep_reserve(&layout);
        let agent = Arc::new(Self {
            identity: Identity::load(&layout)?,
            view: View::load(&layout)?,
            experience: Experience::load(&layout),
            layout,
            backend,
            settings,
            desk: Desk::default(),
            lanes: Lanes::default(),
            cache: Cache::default(),
            errands: Errands::default(),
            uplink: Mutex::default(),
            placements: Mutex::default(),
        });
        doctor::advertise(&agent).await;
        tracing::info!(placements = entries.len(), "starting");
        for entry in entries {
            let id = entry.offer.id.clone();
            lock(&agent.placements).insert(
                id,
                placement::spawn(agent.clone(), Hosted::recovered(entry, now().mono), true),
            );
        }
        tokio::spawn(survey::keep_surveying(agent.clone()));
        tokio::spawn(planning::keep_planning(agent.clone()));
        tokio::spawn(doctor::keep_examined(agent.clone()));
        tokio::spawn(cache::keep_swept(agent.clone()));
        tokio::spawn(bell::listen(agent.clone()));
        tokio::spawn(uplink::stay_connected(agent.clone()));
        loop {
            let (layout, sidecar) = (agent.layout.clone(), agent.settings.sidecar.clone());
            let tidy = move || {
                crate::programs::clear_old(&layout, &sidecar)?;
                tidy::routine(&layout).and_then(|()| Ok(journal::forget_old(&layout)?))
            };
            if let Err(error) = blocking(tidy).await {
                tracing::warn!(%error, "cannot tidy the agent's directory");
            }
            tokio::time::sleep(Duration::from_secs(86_400)).await;
        }
    }

    pub fn link(&self) -> Result<Link, Failure> {
        lock(&self.uplink)
            .clone()
            .ok_or_else(|| Failure::unavailable("the agent is not connected to its operator"))
    }

    pub fn tell(&self, id: &PlacementId, news: News) {
        if let Some(inbox) = lock(&self.placements).get(id) {
            let _ = inbox.send(news);
        }
    }

    pub fn tell_all(&self, news: impl Fn() -> News) {
        lock(&self.placements).values().for_each(|inbox| drop(inbox.send(news())));
    }

    pub fn release(&self, id: &PlacementId) {
        lock(&self.placements).remove(id);
    }

    pub async fn inspect(&self, id: &PlacementId) -> Option<Box<Hosted>> {
        let (reply, answer) = oneshot::channel();
        self.tell(id, News::Inspect(reply));
        answer.await.ok()
    }

    /// The operator has already checked who may say what.
    pub async fn answer(self: Arc<Self>, request: Request) -> Result<Reply, Failure> {
        match request {
            Request::Configure(profile) => {
                Reply::of(&self.view.configure(&self.layout, *profile).await)
            }
            Request::ToAgent { origin, message, .. } => match message {
                ToAgent::Offer(offer) => Reply::of(&self.accept(*offer)?),
                ToAgent::Nudge(ids) => {
                    Reply::of(&ids.iter().for_each(|id| self.tell(id, News::Nudge)))
                }
                ToAgent::Evict(id) => Reply::of(&self.tell(&id, News::Evict)),
                ToAgent::Describe(id) => {
                    Reply::of(&self.inspect(&id).await.map(|hosted| hosted.entry().offer.clone()))
                }
                ToAgent::Errand(errand) => Reply::of(&errands::answer(self, *errand).await?),
                ToAgent::Inventory { after } => Reply::of(&self.inventory(&origin, after).await?),
            },
            _ => Err(Failure::refused("an agent does not take that request")),
        }
    }

    fn accept(self: &Arc<Self>, offer: Offer) -> Result<(), Failure> {
        decent_model::validate::job(&offer.spec).map_err(Failure::refused)?;
        let is_settable =
            offer.env.0.iter().all(|(name, value)| decent_model::is_settable(name, value));
        if !is_settable || !is_object_name(&offer.name) || offer.placement.number != offer.id.number
        {
            return Err(Failure::refused("the offer is malformed"));
        }
        let mut placements = lock(&self.placements);
        match placements.get(&offer.id) {
            Some(inbox) => drop(inbox.send(News::Nudge)),
            None if placements.len() >= MAX_PLACEMENTS => {
                return Err(Failure::refused(format!(
                    "the agent already holds {MAX_PLACEMENTS} jobs"
                )));
            }
            None => drop(placements.insert(
                offer.id.clone(),
                placement::spawn(self.clone(), Hosted::offered(offer), false),
            )),
        }
        Ok(())
    }

    async fn inventory(
        &self,
        origin: &Name,
        after: Option<PlacementId>,
    ) -> Result<Vec<Stay>, Failure> {
        // A placement moves only from held to past, so looking in that order misses none.
        let mut ids: BTreeSet<PlacementId> = lock(&self.placements).keys().cloned().collect();
        let layout = self.layout.clone();
        ids.extend(blocking(move || journal::past_ids(&layout)).await?);
        let mut stays = Vec::new();
        for id in ids.into_iter().filter(|id| id.origin == *origin && Some(id) > after.as_ref()) {
            let layout = self.layout.clone();
            stays.extend(match self.inspect(&id).await {
                Some(hosted) => hosted.stay(now().mono),
                None => blocking(move || journal::past(&layout, &id)).await?,
            });
            if stays.len() == MAX_BATCH {
                break;
            }
        }
        Ok(by_size(stays, |stay| stay).into_iter().next().unwrap_or_default())
    }
}
