//! `cinnabar connect ADDRESS runner`: standard input and output, joined to the runner of a chat on a server.

use anyhow::{Context, Result, bail, ensure};
use cinnabar_gateway::{Client, Contact, Target};
use cinnabar_os::{signal::Signal, stdio};
use cinnabar_protocol::{
    method::Empty,
    window::{Admission, Admit, Hello, KeepUp, Line, RunCommand, Stay},
};
use cinnabar_tui::First;
use tokio::io::{AsyncWriteExt, copy};

use crate::{console, desk::Opened, signals::Stopper};

pub async fn run(client: &Client, opened: Opened) -> Result<u8> {
    let First { id, launch, folder, is_new, if_live, .. } = opened.first.context("the server has named no session")?;
    let (visit, (daemon, _)) = (client.visit(), client.link(&Target::Daemon));
    let ((socket, written), stopper) = (stdio::as_socket()?, Stopper::listen()?);
    let joined = async {
        let (executable, env, choice, copy_of, note) = Default::default();
        let admission = Admission { id, executable, env, folder, launch, choice, copy_of, newborn: is_new, note };
        // As a window it keeps the daemon up, and its work goes on when it has gone.
        drop(daemon.call::<Hello>(&Empty {}));
        let admitted = daemon.call::<Admit>(&admission).await?;
        drop(daemon.call::<KeepUp>(&Stay { until_stopped: false }));
        let target = Target::Runner(admitted.socket);
        for line in if_live.into_iter().filter(|_| admitted.was_live) {
            client.link(&target).0.call::<RunCommand>(&Line { line }).await?;
        }
        let (mut answers, mut requests) = tokio::io::split(client.channel(&target));
        let (mut input, mut output) = socket.into_split();
        // The channel closes once it has taken the last request.
        let ask = async {
            copy(&mut input, &mut requests).await?;
            requests.shutdown().await
        };
        tokio::select! {
            Err(error) = ask => return Err(error.into()),
            ended = copy(&mut answers, &mut output) => ended?,
        };
        anyhow::Ok(0)
    };
    let ended = tokio::select! {
        ended = joined => ended,
        Err(refusal) = follow(client) => Err(refusal),
        // The server is to hear that the program has gone.
        () = stopper.halt.cancelled() => return Ok(stopper.signal().map_or(0, Signal::exit_code)),
    };
    stopper.halt.run_until_cancelled(written).await;
    ensure!(
        client.visit() == visit,
        "{} has ended this link, so rows may be missing; attach to {id} again",
        client.name()
    );
    ended
}

/// Says when the link is cut and when it is back. Returns if the server will not take it back.
async fn follow(client: &Client) -> Result<()> {
    let (mut contact, mut was_up) = (client.contact(), true);
    loop {
        contact.changed().await?;
        let now = contact.borrow_and_update().clone();
        match (&now, std::mem::replace(&mut was_up, now == Contact::Up)) {
            (Contact::Refused(why), _) => bail!("cannot connect to {} again: {why}", client.name()),
            (Contact::Cut(why), true) => console::say(&format!("reconnecting to {}: {why}", client.name())),
            (Contact::Up, false) => console::say(&format!("connected to {} again", client.name())),
            _ => {}
        }
    }
}
