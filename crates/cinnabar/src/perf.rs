//! `--perf`: this process's metrics and CPU profiles, on an owner-only socket.

use std::{fs, io, path::PathBuf, thread, time::Duration};

use cinnabar_os::{
    endpoint::{self, Answer},
    file,
    socket::{Listener, Sockets},
};
use cinnabar_runner::{Refusal, World, metrics};
use pprof::{ProfilerGuardBuilder, protos::Message};

const DEFAULT_SECONDS: u64 = 30;
const MAX_SECONDS: u64 = 120;
const SAMPLES_PER_SECOND: i32 = 99;
/// Unwinding from inside these can deadlock, so a sample that lands in one is dropped.
const UNSAMPLED: [&str; 4] = ["libc", "libgcc", "pthread", "vdso"];

/// Removes the socket when it is dropped.
pub struct Admin(PathBuf);

/// Serves until the process ends.
pub fn start(world: &World) -> Result<Admin, Refusal> {
    listen(world).map_err(|error| Refusal::load(format!("cannot serve --perf: {error}")))
}

/// It has a thread of its own, since a process whose main thread is stuck is the one most worth a profile.
fn listen(world: &World) -> io::Result<Admin> {
    let admin = Admin(Sockets::open(&world.home, &world.env)?.folder().join(format!("{}.perf", std::process::id())));
    file::create_private_dir(&admin.0)?;
    let (socket, runtime) =
        (admin.0.join("admin.sock"), tokio::runtime::Builder::new_current_thread().enable_all().build()?);
    let listener = {
        let _within = runtime.enter();
        Listener::bind(socket.clone())?
    };
    metrics::enable(socket.display().to_string());
    let serve = async move {
        loop {
            tokio::spawn(endpoint::serve(listener.accept().await, answer));
        }
    };
    thread::Builder::new().name("perf".to_owned()).spawn(move || runtime.block_on(serve))?;
    Ok(admin)
}

impl Drop for Admin {
    fn drop(&mut self) {
        if let Err(error) = fs::remove_dir_all(&self.0) {
            tracing::warn!(%error, "could not remove the admin socket");
        }
    }
}

async fn answer(path: String, query: String) -> Answer {
    match &path[..] {
        "/metrics" => Answer { media_type: "text/plain; version=0.0.4", ..Answer::text(200, metrics::render()) },
        "/debug/pprof/profile" => {
            let given = query.split('&').find_map(|pair| pair.strip_prefix("seconds="));
            match given.map_or(Ok(DEFAULT_SECONDS), str::parse) {
                Ok(seconds @ 1..=MAX_SECONDS) => profile(Duration::from_secs(seconds)).await,
                _ => Answer::text(400, format!("seconds must be a whole number from 1 to {MAX_SECONDS}\n")),
            }
        }
        _ => Answer::text(404, "there are /metrics and /debug/pprof/profile?seconds=N\n"),
    }
}

async fn profile(time: Duration) -> Answer {
    let sampled = async {
        let sampling = ProfilerGuardBuilder::default().frequency(SAMPLES_PER_SECOND).blocklist(&UNSAMPLED).build()?;
        tokio::time::sleep(time).await;
        anyhow::Ok(sampling.report().build()?.pprof()?.write_to_bytes()?)
    };
    match sampled.await {
        Ok(body) => Answer { status: 200, media_type: "application/octet-stream", body },
        Err(error) if matches!(error.downcast_ref(), Some(pprof::Error::Running)) => {
            Answer::text(409, "another profile is being taken; ask again when it is done\n")
        }
        Err(error) => Answer::text(500, format!("cannot take a profile: {error}\n")),
    }
}
