//! Slow work that a job waits for, such as reading its inputs. It runs as a task of its own, is tried
//! again after a failure, and is stopped when it is no longer wanted.

use super::{drive, table::Tracked};
use crate::site::Site;
use decent_link::now;
use decent_protocol::{
    lease::Moment,
    owner::{Obstacle, Stall},
};
use std::{
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
    time::Duration,
};
use tokio::task::AbortHandle;

/// Work that takes longer than this is worth a line in the status.
const SLOW: Duration = Duration::from_secs(1);

/// Stands for what the work was done for, so that a result is not used for something else.
#[derive(Clone, Copy, PartialEq)]
pub struct Key(u64);

impl Key {
    pub fn of(wish: impl Hash) -> Self {
        let mut hasher = DefaultHasher::new();
        wish.hash(&mut hasher);
        Self(hasher.finish())
    }
}

pub struct Reading<T>(Option<Box<State<T>>>);

struct State<T> {
    key: Key,
    /// When it was first tried, or last worked.
    since: Moment,
    /// With when it began.
    task: Option<(AbortHandle, Moment)>,
    /// With when it came.
    result: Option<(Result<T, Stall>, Moment)>,
    ripened: Option<Moment>,
}

impl<T> Drop for State<T> {
    fn drop(&mut self) {
        self.task.iter().for_each(|task| task.0.abort());
    }
}

impl<T> Default for Reading<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T> Reading<T> {
    pub fn done(key: Key, value: T) -> Self {
        let since = now().mono;
        Self(Some(
            State { key, since, task: None, result: Some((Ok(value), since)), ripened: None }
                .into(),
        ))
    }

    fn state(&self, key: Key) -> Option<&State<T>> {
        self.0.as_deref().filter(|state| state.key == key)
    }

    pub fn result(&self, key: Key) -> Option<&Result<T, Stall>> {
        self.state(key)?.result.as_ref().map(|result| &result.0)
    }

    /// The last value, whatever it was for.
    pub fn value(&self) -> Option<&T> {
        self.0.as_ref()?.result.as_ref()?.0.as_ref().ok()
    }

    pub fn has_failed(&self) -> bool {
        self.0.as_ref().is_some_and(|state| matches!(state.result, Some((Err(_), _))))
    }

    pub fn value_mut(&mut self) -> Option<&mut T> {
        self.0.as_mut()?.result.as_mut()?.0.as_mut().ok()
    }

    /// A value that is no older than `life`, or else what to say of the wait for one.
    pub fn fresh(&self, key: Key, life: Duration, doing: &str) -> Result<&T, Obstacle> {
        let (state, at) = (self.state(key).ok_or(Obstacle::NotYet)?, now().mono);
        match (&state.result, &state.task) {
            (Some((Ok(value), when)), _) if at < *when + life => Ok(value),
            (Some((Err(stall), _)), None) => Err(Obstacle::Stalled(stall.clone())),
            (_, Some((_, began))) if at >= *began + SLOW => {
                Err(Obstacle::Stalled(Stall { reason: Stall::WAITING, message: doing.into() }))
            }
            (Some((Err(stall), _)), _) => Err(Obstacle::Stalled(stall.clone())),
            _ => Err(Obstacle::NotYet),
        }
    }

    /// When what [`Self::fresh`] says will change, or another try is due.
    pub fn wake(&self) -> Option<Moment> {
        let state = self.0.as_ref()?;
        match (&state.task, &state.result) {
            (Some((_, began)), _) => Some(*began + SLOW),
            (None, Some((Err(_), failed))) => {
                let wait = state.since.until(*failed) / 4;
                Some(*failed + wait.clamp(Duration::from_millis(500), Duration::from_secs(20)))
            }
            _ => None,
        }
    }

    /// True once for each time that [`Self::wake`] has come.
    pub fn ripens(&mut self, now: Moment) -> bool {
        let wake = self.wake().filter(|wake| *wake <= now);
        self.0.as_mut().is_some_and(|state| {
            wake.is_some() && std::mem::replace(&mut state.ripened, wake) != wake
        })
    }

    pub fn is_due(&self, key: Key, life: Duration) -> bool {
        self.state(key).is_none_or(|state| match (&state.task, &state.result) {
            (None, Some((Ok(_), when))) => now().mono >= *when + life,
            (None, _) => self.wake() <= Some(now().mono),
            _ => false,
        })
    }
}

/// Starts the work, and has the job look again when it is done.
pub fn begin<T: Send + 'static>(
    site: &Arc<Site>,
    job: &mut Tracked,
    (field, key): (fn(&mut Tracked) -> &mut Reading<T>, Key),
    work: impl Future<Output = Result<T, Stall>> + Send + 'static,
) {
    let (site, uid, at) = (site.clone(), job.uid.clone(), now().mono);
    let task = tokio::spawn(async move {
        let result = work.await;
        drive::update(&site, &uid, |job| {
            let is_ours = |state: &&mut Box<State<T>>| {
                state.task.as_ref().is_some_and(|task| task.0.id() == tokio::task::id())
            };
            if let Some(state) = field(job).0.as_mut().filter(is_ours) {
                state.since = if result.is_ok() { now().mono } else { state.since };
                (state.task, state.result) = (None, Some((result, now().mono)));
                job.stir();
            }
        });
    });
    let state = &mut field(job).0;
    state.take_if(|state| state.key != key);
    let state = state.get_or_insert_with(|| {
        State { key, since: at, task: None, result: None, ripened: None }.into()
    });
    state.task = Some((task.abort_handle(), at));
}
