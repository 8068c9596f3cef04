//! Asking origins and witnesses for leases. Requests to one site go together, and a site that is
//! silent holds up only its own.

use crate::{agent::Agent, uplink};
use decent_link::{Failure, Link, by_size, identity::Trust, lock, tls};
use decent_model::Name;
use decent_protocol::{
    lease::Grant,
    wire::{Report, Request, SignedTicket, Ticket, ToOrigin, Verdict},
};
use serde::Serialize;
use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};
use tokio::sync::{mpsc, oneshot};

/// A connection to a witness is closed when it has been unused for this long.
const IDLE: Duration = Duration::from_secs(120);

type Lane<Q, A> = mpsc::UnboundedSender<(Q, oneshot::Sender<A>)>;

/// An address and an authority, since two origins may mean different sites by one name.
type WitnessKey = (String, String);

#[derive(Default)]
pub struct Lanes {
    origins: Mutex<HashMap<Name, Lane<Report, Verdict>>>,
    witnesses: Mutex<HashMap<WitnessKey, Lane<SignedTicket, Option<Grant>>>>,
}

/// One site, as the far end of a lane.
trait Grantor: Send + 'static {
    type Question: Clone + Serialize + Send;
    type Answer: Send;

    fn ask(
        &mut self,
        batch: Vec<Self::Question>,
    ) -> impl Future<Output = Result<Vec<Self::Answer>, Failure>> + Send;
    fn rest(&mut self) {}
}

fn open<G: Grantor>(mut grantor: G) -> Lane<G::Question, G::Answer> {
    let (lane, mut queue): (Lane<G::Question, G::Answer>, _) = mpsc::unbounded_channel();
    tokio::spawn(async move {
        let mut last_failure = None;
        loop {
            let mut waiting = Vec::new();
            match tokio::time::timeout(IDLE, queue.recv_many(&mut waiting, usize::MAX)).await {
                Ok(0) => return,
                Ok(_) => {}
                Err(_) => grantor.rest(),
            }
            for batch in by_size(waiting, |(question, _)| question) {
                let (questions, replies): (Vec<_>, Vec<_>) = batch.into_iter().unzip();
                let answers = grantor.ask(questions).await;
                let failure = answers.as_ref().err().cloned();
                if let Some(failure) = failure.as_ref().filter(|_| failure != last_failure) {
                    tracing::warn!(%failure, "cannot renew leases");
                }
                last_failure = failure;
                let Ok(answers) = answers else { break };
                replies
                    .into_iter()
                    .zip(answers)
                    .for_each(|(reply, answer)| drop(reply.send(answer)));
            }
        }
    });
    lane
}

async fn through<Q, A>(lane: Lane<Q, A>, question: Q) -> Option<A> {
    let (reply, answer) = oneshot::channel();
    lane.send((question, reply)).ok()?;
    answer.await.ok()
}

pub async fn ask_origin(agent: Arc<Agent>, report: Report) -> Option<Verdict> {
    let origin = report.id.origin.clone();
    let lane = lock(&agent.lanes.origins)
        .entry(origin.clone())
        .or_insert_with(|| open(Origin(agent.clone(), origin)))
        .clone();
    through(lane, report).await
}

pub async fn ask_witness(agent: Arc<Agent>, signed: SignedTicket) -> Option<Grant> {
    let ticket = signed.read()?;
    let key = (ticket.address.clone(), ticket.ca.clone());
    let lane = lock(&agent.lanes.witnesses)
        .entry(key)
        .or_insert_with(|| open(Witness(agent.clone(), ticket, None)))
        .clone();
    through(lane, signed).await?
}

/// Reached through the agent's own operator.
struct Origin(Arc<Agent>, Name);

impl Grantor for Origin {
    type Question = Report;
    type Answer = Verdict;

    async fn ask(&mut self, batch: Vec<Report>) -> Result<Vec<Verdict>, Failure> {
        self.0
            .link()?
            .ask(&Request::ToOrigin {
                origin: self.1.clone(),
                from: None,
                message: ToOrigin::Sync(batch),
            })
            .await
    }
}

/// Reached directly, so that no one operator's outage can stop a job.
struct Witness(Arc<Agent>, Ticket, Option<Link>);

impl Grantor for Witness {
    type Question = SignedTicket;
    type Answer = Option<Grant>;

    async fn ask(&mut self, batch: Vec<SignedTicket>) -> Result<Vec<Option<Grant>>, Failure> {
        let Self(agent, ticket, link) = self;
        let link = match link.as_ref().filter(|link| !link.is_closed()) {
            Some(open) => open.clone(),
            None => {
                let dial = async {
                    let trust = Trust::new(ticket.terms.witness.site.clone(), &ticket.ca)?;
                    tls::dial(
                        &ticket.address,
                        &trust,
                        agent.identity.credentials()?,
                        uplink::deaf(),
                    )
                    .await
                };
                link.insert(dial.await.map_err(|error| Failure::unavailable(format!("{error:#}")))?)
                    .clone()
            }
        };
        link.ask(&Request::Attest(batch)).await
    }

    fn rest(&mut self) {
        self.2.take().iter().for_each(Link::close);
    }
}
