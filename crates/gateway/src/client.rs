//! A client's side of a visit: connecting, and connecting again for as long as it takes.

use std::{
    io::{self, ErrorKind},
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use cinnabar_link::{Inbox, Link};
use cinnabar_protocol::SessionId;
use tokio::{
    io::{AsyncBufRead, BufReader, DuplexStream},
    sync::watch,
    time::timeout,
};
use tokio_util::sync::CancellationToken;

use crate::{
    Dial, Route, Target,
    dial::Failure,
    greeting::{self, Greeting, LINGER, MAX_BYTES, PROTOCOL, Welcome, Wire},
    tunnel::Tunnel,
};

const DIAL_PATIENCE: Duration = Duration::from_secs(15);
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(3);
/// A shell's start-up files may print before the server does.
const STRAY_LINES: usize = 200;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Contact {
    /// The first connection is being made.
    Dialling,
    Up,
    /// Nothing is lost meanwhile.
    Cut(String),
    /// It is tried again all the same, but someone has to act.
    Refused(String),
}

#[derive(Clone)]
pub struct Client(Arc<Shared>);

struct Shared {
    dial: Dial,
    /// The number of the visit, and its tunnel.
    visit: Mutex<(u32, Arc<Tunnel>)>,
    contact: watch::Sender<Contact>,
    leaving: CancellationToken,
}

/// What a greeting says of the visit.
struct Stay {
    id: SessionId,
    is_welcomed: bool,
}

impl Client {
    /// Returns at once. What is sent before there is a connection goes with the greeting.
    pub fn start(dial: Dial) -> Self {
        let (visit, contact) = (Mutex::new((0, Tunnel::new())), watch::Sender::new(Contact::Dialling));
        let client = Self(Arc::new(Shared { dial, visit, contact, leaving: CancellationToken::new() }));
        tokio::spawn(client.clone().keep_up());
        client
    }

    pub fn name(&self) -> &str {
        &self.0.dial.name
    }

    pub fn contact(&self) -> watch::Receiver<Contact> {
        self.0.contact.subscribe()
    }

    pub fn is_up(&self) -> bool {
        *self.0.contact.borrow() == Contact::Up
    }

    /// It changes when the server has ended or forgotten the visit, and before that closes every channel.
    pub fn visit(&self) -> u32 {
        self.current().0
    }

    fn current(&self) -> (u32, Arc<Tunnel>) {
        self.0.visit.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// How the first connection went.
    pub async fn reached(&self) -> Result<(), String> {
        match self.contact().wait_for(|contact| *contact != Contact::Dialling).await.as_deref() {
            Ok(Contact::Cut(why) | Contact::Refused(why)) => Err(format!("cannot connect to {}: {why}", self.name())),
            _ => Ok(()),
        }
    }

    pub fn channel(&self, target: &Target) -> DuplexStream {
        self.current().1.open(&cinnabar_link::line(target))
    }

    pub fn link(&self, target: &Target) -> (Arc<Link>, Inbox) {
        Link::over(self.channel(target))
    }

    /// Tells the server, which would otherwise take it for a cut.
    pub async fn leave(&self) {
        self.0.leaving.cancel();
        self.current().1.bye("");
        drop(timeout(LINGER, self.contact().wait_for(|contact| *contact != Contact::Up)).await);
    }

    async fn keep_up(self) {
        let (mut stay, mut pause) = (Stay { id: SessionId::generate(), is_welcomed: false }, FIRST_PAUSE);
        loop {
            let contact = match self.connect(&mut stay).await {
                Ok(why) => {
                    let (number, old) = self.current();
                    *self.0.visit.lock().unwrap_or_else(PoisonError::into_inner) = (number + 1, Tunnel::new());
                    old.end();
                    stay = Stay { id: SessionId::generate(), is_welcomed: false };
                    Contact::Cut(why)
                }
                Err(Failure::Cut(why)) => Contact::Cut(why),
                Err(Failure::Refused(why)) => Contact::Refused(why),
            };
            pause = match self.0.contact.send_replace(contact) {
                Contact::Dialling => return,
                Contact::Up => FIRST_PAUSE,
                _ => LONGEST_PAUSE.min(pause * 2),
            };
            if self.0.leaving.run_until_cancelled(tokio::time::sleep(pause)).await.is_none() {
                return;
            }
        }
    }

    /// Carries the visit over one connection. It is `Ok`, with the reason, when the visit is over.
    async fn connect(&self, stay: &mut Stay) -> Result<String, Failure> {
        let route = &self.0.dial.route;
        let may_ask = *self.0.contact.borrow() == Contact::Dialling && matches!(route, Route::Ssh { .. });
        let limit = if may_ask { Duration::MAX } else { DIAL_PATIENCE };
        let (wire, ssh) = timeout(limit, route.connect(may_ask)).await.map_err(|_| unanswered())??;
        match (self.carry(wire, stay, limit).await, ssh) {
            (Err(Failure::Cut(why)), Some(ssh)) if !self.is_up() => {
                Err(Failure::Cut(ssh.complaint().await.unwrap_or(why)))
            }
            (ended, _) => ended,
        }
    }

    async fn carry(&self, wire: Wire, stay: &mut Stay, limit: Duration) -> Result<String, Failure> {
        let (Dial { route, patience, .. }, (_, tunnel)) = (&self.0.dial, self.current());
        let greeting = Greeting {
            protocol: PROTOCOL,
            token: route.token(),
            visit: stay.id,
            cursor: stay.is_welcomed.then(|| tunnel.heard()),
            patience_ms: patience.as_millis() as u64,
        };
        let (input, mut output) = tokio::io::split(wire);
        // A failed write leaves the reader to take the reason.
        let speak = async {
            if greeting::write_line(&mut output, &greeting).await.is_ok() {
                drop(tunnel.speak(output, greeting.patience()).await);
            }
            std::future::pending().await
        };
        let listen = async {
            let mut input = BufReader::new(input);
            match timeout(limit, welcome(&mut input)).await.map_err(|_| unanswered())?? {
                Welcome::Taken => stay.is_welcomed = true,
                Welcome::Forgotten => return Ok("the server has restarted, or has given this link up".to_owned()),
                Welcome::Refused(why) => return Err(Failure::Refused(why)),
                Welcome::Unavailable(why) => return Err(Failure::Cut(why)),
            }
            self.0.contact.send_replace(Contact::Up);
            Ok(tunnel.listen(input, greeting.patience(), |_, _| ()).await?)
        };
        tokio::select! {
            never = speak => never,
            ended = listen => ended,
        }
    }
}

fn unanswered() -> Failure {
    Failure::Cut(format!("no answer came in {DIAL_PATIENCE:?}"))
}

async fn welcome(input: &mut (impl AsyncBufRead + Unpin)) -> io::Result<Welcome> {
    let stranger = || io::Error::other("what answers there is not `cinnabar serve`");
    for strays in 0..STRAY_LINES {
        let line = greeting::read_line(input, MAX_BYTES).await;
        let line = line
            .map_err(|error| if strays > 0 || error.kind() == ErrorKind::FileTooLarge { stranger() } else { error })?;
        // What was printed before may lack its line's end.
        let mut starts = (0..line.len()).filter(|at| line[*at] == b'{');
        if let Some(welcome) = starts.find_map(|at| serde_json::from_slice(&line[at..]).ok()) {
            return Ok(welcome);
        }
    }
    Err(stranger())
}
