//! The task that plans: it runs a [`Round`] whenever a survey or a placement brings news, and passes
//! the advice on.

use crate::{
    agent::Agent,
    batch::{Partition, Survey},
    placement::News,
    round::{Claim, Round},
    submission,
};
use decent_link::{blocking, lock, now};
use decent_model::{JobSpec, PlacementId};
use decent_protocol::{
    hosted::{Advice, Standing, Want},
    lease::Moment,
};
use decent_scheduler::planner::Planner;
use std::{
    collections::{HashMap, HashSet},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};
use tokio::{sync::Notify, time::sleep};

/// The longest that a run which has ended keeps its nodes for resizes to go through.
const RESIZE_PATIENCE: Duration = Duration::from_secs(3);
const GLANCE: Duration = Duration::from_millis(10);
/// Planning rests for this many times as long as it has just worked, so a burst shares rounds.
const REST: u32 = 3;
/// A batch system that leaves a job waiting this long when it should start may not backfill, or not
/// that deep. For this long, no job is then kept at a size that does not fit for the sake of another.
const MISTRUST: (Duration, Duration) = (Duration::from_secs(300), Duration::from_secs(6 * 3600));

#[derive(Default)]
pub struct Desk {
    table: Mutex<Table>,
    news: Notify,
    has_resizable: AtomicBool,
}

#[derive(Default)]
struct Table {
    claims: HashMap<PlacementId, Filed>,
    filed: u64,
    /// The names of runs that have ended, and when.
    ended: HashMap<String, Moment>,
    /// Those of them that keep their nodes until we have planned for them.
    lingering: Vec<(PlacementId, u32)>,
    /// Those that a round has planned for, and that have yet to be let go.
    leaving: Vec<PlacementId>,
}

struct Filed {
    claim: Claim,
    /// Orders claims that arrived in the same second.
    number: u64,
    resized: Option<Moment>,
}

impl Desk {
    pub fn want_round(&self) {
        self.news.notify_one();
    }

    /// Whether a run that ends should keep its nodes for a moment. The batch system would otherwise
    /// hand them out before any queued job has been resized to suit them.
    pub fn wants_lingering(&self) -> bool {
        self.has_resizable.load(Ordering::Relaxed)
    }

    /// Files a placement's new want, with the name of its run. `lingers` is about the run before.
    pub fn file(
        &self,
        id: &PlacementId,
        (spec, memory): (&Arc<JobSpec>, Option<Arc<decent_model::Memory>>),
        want: Option<(Want, String)>,
        lingers: bool,
    ) {
        let mut table = lock(&self.table);
        let old = table.claims.remove(id);
        if let Some(Filed { claim, .. }) = &old
            && matches!(claim.want.standing, Standing::Queued { .. } | Standing::Running { .. })
            && want.as_ref().is_none_or(|(want, _)| want.run != claim.want.run)
        {
            table.ended.insert(claim.name.clone(), now().mono);
            table.lingering.extend(lingers.then(|| (id.clone(), claim.want.run)));
        }
        if let Some((want, name)) = want {
            table.filed += 1;
            let same_run = old.as_ref().filter(|old| old.claim.want.run == want.run);
            let most_nodes = same_run.map_or(u32::MAX, |old| old.claim.most_nodes);
            let (number, resized) =
                old.map_or((table.filed, None), |old| (old.number, old.resized));
            let claim = Claim {
                id: id.clone(),
                spec: spec.clone(),
                memory,
                name,
                want,
                advice: None,
                resting: false,
                filed: now().mono,
                most_nodes,
            };
            table.claims.insert(id.clone(), Filed { claim, number, resized });
        }
        self.want_round();
    }

    fn take_lingering(&self) -> Vec<(PlacementId, u32)> {
        let mut table = lock(&self.table);
        let lingering = std::mem::take(&mut table.lingering);
        table.leaving.extend(lingering.iter().map(|(id, _)| id.clone()));
        lingering
    }

    /// Waits until no run of this placement lingers. Removing its directory would end that too soon.
    pub async fn let_go_of(&self, id: &PlacementId) {
        let lingers = |table: &Table| {
            table.leaving.contains(id) || table.lingering.iter().any(|run| run.0 == *id)
        };
        while lingers(&lock(&self.table)) {
            sleep(GLANCE).await;
        }
    }

    /// Oldest first.
    fn claims(&self, rest: Duration) -> Vec<Claim> {
        let (table, at) = (lock(&self.table), now().mono);
        let mut filed: Vec<&Filed> = table.claims.values().collect();
        filed.sort_unstable_by_key(|filed| (filed.claim.want.arrived, filed.number));
        let resting = |filed: &Filed| filed.resized.is_some_and(|when| at < when + rest);
        filed
            .into_iter()
            .map(|filed| Claim { resting: resting(filed), ..filed.claim.clone() })
            .collect()
    }

    /// False if the advice is no news, or the placement has moved on.
    fn note(&self, claim: &Claim, advice: &Advice) -> bool {
        let mut table = lock(&self.table);
        let filed = table.claims.get_mut(&claim.id);
        let Some(filed) = filed.filter(|filed| {
            filed.claim.want == claim.want && filed.claim.advice.as_ref() != Some(advice)
        }) else {
            return false;
        };
        filed.claim.advice = Some(advice.clone());
        if matches!(advice, Advice::Resize(_)) {
            filed.resized = Some(now().mono);
        }
        true
    }

    fn is_resizing(&self, id: &PlacementId) -> bool {
        lock(&self.table).claims.get(id).is_some_and(|filed| filed.claim.is_changing())
    }

    /// Remembers the sizes that have run into a limit, so that no plan goes back to them.
    fn learn_limits(&self, survey: &Survey, partition: &Partition) {
        let too_large: HashMap<_, _> = partition
            .jobs
            .iter()
            .filter(|job| job.too_large)
            .map(|job| (&job.id, job.nodes))
            .collect();
        for Filed { claim, .. } in
            lock(&self.table).claims.values_mut().filter(|_| !too_large.is_empty())
        {
            if let Some(nodes) = survey.jobs.get(&claim.name).and_then(|(id, _)| too_large.get(id))
            {
                claim.most_nodes = claim.most_nodes.min(nodes - 1);
            }
        }
    }
}

/// What one round leaves to the next.
struct Memory {
    planner: Planner,
    /// Since when each queued job has been expected to start.
    due: HashMap<PlacementId, Moment>,
    /// Until then, no plan counts on the batch system's backfilling.
    mistrust: Moment,
}

pub async fn keep_planning(agent: Arc<Agent>) {
    let (due, mistrust) = Default::default();
    let mut memory = Memory { planner: Planner::new(Default::default()), due, mistrust };
    loop {
        agent.desk.news.notified().await;
        let (began, planning) = (Instant::now(), agent.clone());
        let lingering = agent.desk.take_lingering();
        let resized;
        (memory, resized) = blocking(move || {
            let resized = plan(&planning, &mut memory);
            (memory, resized)
        })
        .await;
        if !lingering.is_empty() {
            tokio::spawn(let_go(agent.clone(), lingering, resized));
        }
        sleep(began.elapsed() * REST).await;
    }
}

/// Returns the placements that it has told to resize.
fn plan(agent: &Agent, memory: &mut Memory) -> Vec<PlacementId> {
    let (desk, mut resized) = (&agent.desk, Vec::new());
    let Some((survey, surveyed)) = agent.view.latest() else { return resized };
    let Ok(partition) = &survey.partition else { return resized };
    desk.learn_limits(&survey, partition);
    let claims = desk.claims(agent.settings.poll);
    let ended: HashSet<String> = {
        let mut table = lock(&desk.table);
        // The account's listing is the later one, and may show an end that the partition's does not.
        let shown: HashSet<&String> = partition.jobs.iter().map(|job| &job.id).collect();
        let is_listed = |name: &String| {
            survey.jobs.get(name).is_some_and(|(id, state)| state.is_live() || shown.contains(id))
        };
        table.ended.retain(|name, when| *when >= surveyed.mono || is_listed(name));
        table.ended.keys().cloned().collect()
    };
    let profile = agent.view.profile();
    let round = Round {
        survey: &survey,
        partition,
        surveyed: (surveyed.mono, surveyed.wall),
        now: now().wall,
        profile: &profile,
        offers: partition.offers(agent.backend.system(), &profile).into(),
        abilities: agent.view.abilities(),
        claims: &claims,
        ended: &ended,
        trusted: surveyed.mono >= memory.mistrust,
    };
    let outcome = round.plan(&mut memory.planner);
    let since = |id: &PlacementId| (id.clone(), memory.due.get(id).copied().unwrap_or(now().mono));
    memory.due = outcome.due.iter().map(|&at| since(&claims[at].id)).collect();
    if memory.due.values().any(|&since| surveyed.mono > since + MISTRUST.0) {
        memory.mistrust = surveyed.mono + MISTRUST.1;
    }
    desk.has_resizable.store(outcome.has_resizable, Ordering::Relaxed);
    for (at, advice) in
        outcome.advice.into_iter().filter(|(at, advice)| desk.note(&claims[*at], advice))
    {
        let Claim { id, want, .. } = &claims[at];
        resized.extend(matches!(advice, Advice::Resize(_)).then(|| id.clone()));
        agent.tell(id, News::Advised(Box::new((*want, advice))));
    }
    agent.view.publish(Ok(outcome.load));
    resized
}

/// Lets runs that have ended give up their nodes, once the jobs that will get them are resized.
async fn let_go(agent: Arc<Agent>, lingering: Vec<(PlacementId, u32)>, resized: Vec<PlacementId>) {
    let began = Instant::now();
    while began.elapsed() < RESIZE_PATIENCE && resized.iter().any(|id| agent.desk.is_resizing(id)) {
        sleep(GLANCE).await;
    }
    for (id, run) in lingering {
        // If this fails, the sidecar soon goes by itself.
        let _ = submission::tell_to_stop(&agent, &id, run).await;
        lock(&agent.desk.table).leaving.retain(|leaving| *leaving != id);
    }
}
