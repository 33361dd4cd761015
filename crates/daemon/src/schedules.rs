//! Firing schedules. A fire is in the store before anything is done about it, and its session takes it only once.

use std::{path::Path, sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use cinnabar_os::{Env, Home, build};
use cinnabar_protocol::{
    SessionId, Status,
    rpc::RpcError,
    window::{Admission, Fire, Firing},
};
use cinnabar_runner::schedule::Times;
use cinnabar_session::{
    schedule::{self, Fate, Receipt, Schedule},
    store::StoreError,
    text,
};

use crate::Daemon;

/// A time that is older than this is not made up for.
const LATEST_MS: i64 = 24 * 60 * 60 * 1000;
/// A runner may be parking, or may die, just as it is sent a fire.
const TRIES: u32 = 3;
const STORE_PATIENCE: Duration = Duration::from_secs(30);
const DOWN_PATIENCE: Duration = Duration::from_secs(1);
/// In a fleet, a host that cannot start a fire leaves it to the others for this long before it tries again.
const STEP_ASIDE: Duration = Duration::from_secs(10);
/// A fire that no host has started by then has failed.
const PLACING_MS: i64 = 5 * 60 * 1000;

/// Files the receipt of a time that has come, and finds the next. All the times that have passed make one fire.
fn come_due(schedule: &mut Schedule, first: i64, now: i64) {
    let times = schedule.cron.as_ref().map(|line| Times::new(line, &schedule.zone)).transpose();
    let after = |time| times.as_ref().ok()?.as_ref()?.after(time);
    let later = std::iter::successors(after(first.max(now - LATEST_MS)), |time| after(*time));
    let due = later.take_while(|time| *time <= now).last().unwrap_or(first);
    let (state, detail) = match &times {
        Err(error) => (Fate::Ended(Status::Failed), format!("{error:#}")),
        _ if now - due > LATEST_MS => (Fate::Missed, "no daemon was up within a day of it".to_owned()),
        _ if schedule.open_receipt().is_some() => (Fate::Skipped, "the last fire had not ended".to_owned()),
        _ => (Fate::Starting, String::new()),
    };
    let session = (state == Fate::Starting).then(|| schedule.session.unwrap_or_else(SessionId::generate));
    schedule.next = after(now);
    schedule.file(Receipt {
        due,
        at: now,
        session,
        state,
        detail,
        missed_since: (due > first).then_some(first),
        host: None,
    });
}

impl Daemon {
    /// With no time to wait for, it sets no timer.
    pub(crate) async fn keep_schedules(self: &Arc<Self>) {
        loop {
            let next = self.look_at_schedules().await.unwrap_or_else(|error| {
                tracing::warn!(%error, "could not fire the schedules");
                Some(self.clock.after(STORE_PATIENCE))
            });
            tokio::select! {
                () = self.rescheduled.notified() => {}
                () = async { self.clock.sleep_until(next.unwrap_or_default()).await }, if next.is_some() => {}
            }
        }
    }

    /// Does all that is due, and returns the next time that anything is.
    pub(crate) async fn look_at_schedules(self: &Arc<Self>) -> Result<Option<i64>> {
        let _alone = self.looking.lock().await;
        if self.state().is_draining {
            return Ok(None);
        }
        'afresh: loop {
            let (mut all, now) = (self.store.schedules().await?, self.clock.now());
            for schedule in &mut all {
                let old = schedule.clone();
                self.close_abandoned(schedule).await?;
                if let Some(first) = schedule.next.filter(|next| *next <= now) {
                    come_due(schedule, first, now);
                }
                let is_own = self.claim(schedule);
                if *schedule != old {
                    schedule.revision += 1;
                    if !self.store.put_schedule(schedule).await? {
                        continue 'afresh;
                    }
                }
                if is_own {
                    self.start_fire(schedule);
                }
            }
            let could_run = |schedule: &Schedule| self.fleet().is_none() || Path::new(&schedule.start.folder).is_dir();
            let pending = all.iter().filter(|schedule| schedule.is_pending() && could_run(schedule)).count();
            self.update(|state| state.schedules = pending);
            return Ok(all.iter().filter_map(|schedule| schedule.next).min());
        }
    }

    /// Ends the receipt of a fire that no runner is at work on any more.
    async fn close_abandoned(&self, schedule: &mut Schedule) -> Result<()> {
        let running = schedule.receipts.iter_mut().find(|receipt| receipt.state == Fate::Running);
        let Some((id, receipt)) = running.and_then(|receipt| Some((receipt.session?, receipt))) else { return Ok(()) };
        let is_firing = self.state().live.get(&id).map(|live| live.standing.is_firing);
        let is_firing = match is_firing {
            Some(is_firing) => is_firing,
            None => self.summary(id).await?.is_some_and(|found| found.live),
        };
        if !is_firing {
            receipt.state = Fate::Ended(Status::Interrupted);
            receipt.detail = "it was withdrawn, or its runner ended first".to_owned();
        }
        Ok(())
    }

    /// Whether a fire that is starting is this host's to send. In a fleet it takes on one that no living host has.
    fn claim(&self, schedule: &mut Schedule) -> bool {
        let Some(own) = self.fleet().map(|fleet| fleet.store().host_id()) else { return true };
        let Some(receipt) = schedule.receipts.iter_mut().find(|receipt| receipt.state == Fate::Starting) else {
            return false;
        };
        let state = self.state();
        let living = &state.others.hosts.living;
        let is_free = receipt.host.as_ref().is_none_or(|host| !living.contains_key(host));
        if is_free && living.contains_key(own) && !state.firing.contains_key(&schedule.id) && !self.stop.is_cancelled()
        {
            receipt.host = Some(own.to_owned());
        }
        receipt.host.as_deref() == Some(own)
    }

    /// A schedule may have been made on another host, whose home and executable are of no use here.
    fn start_here(&self, start: &schedule::Start) -> Result<schedule::Start> {
        let mut start = start.clone();
        let Some(own) = self.membership.get() else { return Ok(start) };
        let mut env = Env::unpack(&start.env)?;
        for name in Home::VARIABLES {
            env.remove(name);
            own.env.path(name).into_iter().for_each(|place| env.set(name, place));
        }
        if !Path::new(&start.executable).is_file() {
            start.executable = build::installed(&own.env)?.display().to_string();
        }
        Ok(schedule::Start { env: env.pack(), ..start })
    }

    fn start_fire(self: &Arc<Self>, schedule: &Schedule) {
        let Some(&Receipt { state: Fate::Starting, session: Some(id), due, at, .. }) = schedule.open_receipt() else {
            return;
        };
        if self.state().firing.insert(schedule.id.clone(), id).is_some() {
            return;
        }
        let (daemon, schedule) = (Arc::clone(self), schedule.clone());
        tokio::spawn(async move {
            let sent = daemon.send_fire(&schedule, id, due).await;
            // The next daemon takes up what one that is leaving could not do.
            if let Some(error) = sent.err().filter(|_| !daemon.is_closing()) {
                let is_gone = matches!(error.downcast_ref(), Some(StoreError::NotFound(_)));
                let why = if is_gone { "its session has been deleted".to_owned() } else { format!("{error:#}") };
                let own = daemon.fleet().map(|fleet| fleet.store().host_id());
                let is_final = is_gone || own.is_none() || daemon.clock.now() - at > PLACING_MS;
                let state = if is_final { Fate::Ended(Status::Failed) } else { Fate::Starting };
                let is_own = |receipt: &&mut Receipt| receipt.state == Fate::Starting && receipt.host.as_deref() == own;
                let failed = schedule::amend(&*daemon.store, &schedule.id, |schedule| {
                    schedule.next = schedule.next.filter(|_| !is_gone);
                    if let Some(receipt) = schedule.receipt(due).filter(is_own) {
                        (receipt.state, receipt.detail, receipt.host) = (state, text::headline(&why, 300), None);
                    }
                });
                if let Err(error) = failed.await {
                    tracing::warn!(%error, "could not write a schedule's receipt");
                    let may_pass = matches!(error, StoreError::Down { .. });
                    tokio::time::sleep(if may_pass { DOWN_PATIENCE } else { STORE_PATIENCE }).await;
                } else if !is_final {
                    daemon.clock.sleep_until(daemon.clock.after(STEP_ASIDE)).await;
                }
            }
            daemon.update(|state| state.firing.remove(&schedule.id));
            daemon.rescheduled.notify_one();
        });
    }

    async fn send_fire(self: &Arc<Self>, schedule: &Schedule, id: SessionId, due: i64) -> Result<()> {
        if schedule.session.is_some() {
            self.store.read_back(id, None).await?;
        }
        let schedule::Start { executable, env, folder, launch } = self.start_here(&schedule.start)?;
        let (choice, copy_of, newborn, note) = Default::default();
        let admission = Admission { id, executable, env, folder, launch, choice, copy_of, newborn, note };
        for tries in 1.. {
            self.admit(admission.clone()).await?;
            let runner = self.runner(id).context("the session's runner ended at once")?;
            match runner.call::<Fire>(&Firing { id: schedule.id.clone(), due }).await {
                Err(error) if error.code == RpcError::GONE => ensure!(tries < TRIES, error),
                sent => return Ok(sent.map(drop)?),
            }
            drop(runner);
            self.await_leaving(id).await;
        }
        Ok(())
    }
}
