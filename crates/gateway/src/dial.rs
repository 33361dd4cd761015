//! Making one connection to a server.

use std::{ffi::OsString, io, process::Stdio, time::Duration};

use cinnabar_os::process::apart;
use rustls::pki_types::ServerName;
use tokio::{
    io::AsyncReadExt,
    net::TcpStream,
    process::{Child, Command},
    task::JoinHandle,
};

use crate::{
    Trust,
    greeting::{self, LINGER, Wire},
};

/// How much of the end of what ssh prints is kept.
const COMPLAINT_BYTES: usize = 2048;
/// A shell's exit code for a command that it cannot find.
const NOT_FOUND: i32 = 127;

pub struct Dial {
    /// The server, for people.
    pub name: String,
    pub route: Route,
    /// How long the link may be silent before it counts as cut.
    pub patience: Duration,
}

pub enum Route {
    Tcp {
        host: String,
        port: u16,
        trust: Trust,
        token: String,
    },
    Ssh {
        /// A line for `sh`, which the arguments follow.
        program: OsString,
        /// `ssh://[USER@]HOST[:PORT]`.
        destination: String,
        /// What the shell there runs for Cinnabar.
        binary: String,
    },
}

pub enum Failure {
    /// A later try may do.
    Cut(String),
    /// Someone has to act.
    Refused(String),
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Cut(greeting::cause(&error))
    }
}

/// It is killed when this is dropped.
pub struct Ssh(Child, JoinHandle<Vec<u8>>);

impl Route {
    pub fn token(&self) -> Option<String> {
        if let Self::Tcp { token, .. } = self { Some(token.clone()) } else { None }
    }

    /// Only the first connection `may_ask` the user anything, since a window has the terminal after that.
    pub(crate) async fn connect(&self, may_ask: bool) -> Result<(Wire, Option<Ssh>), Failure> {
        match self {
            Self::Tcp { host, port, trust, .. } => Ok((tcp(host, *port, trust).await?, None)),
            Self::Ssh { program, destination, binary } => {
                let (mut line, mut command) = (OsString::from("exec "), Command::new("sh"));
                line.extend([program.as_os_str(), " \"$@\"".as_ref()]);
                command.arg("-c").arg(line).args(["ssh", "-T", "-e", "none"]);
                command.args(if may_ask { &[][..] } else { &["-o", "BatchMode=yes"][..] });
                command.args(["--", destination, &format!("{binary} serve --stdio")]);
                let (wire, ssh) = Ssh::start(command)?;
                Ok((wire, Some(ssh)))
            }
        }
    }
}

async fn tcp(host: &str, port: u16, trust: &Trust) -> Result<Wire, Failure> {
    let socket = TcpStream::connect((host, port)).await?;
    socket.set_nodelay(true)?;
    if matches!(trust, Trust::Platform) && socket.peer_addr()?.ip().to_canonical().is_loopback() {
        return Ok(greeting::wire(socket));
    }
    let name = ServerName::try_from(host.to_owned()).map_err(|error| Failure::Refused(error.to_string()))?;
    let connector = trust.connector().map_err(|error| Failure::Refused(format!("{error:#}")))?;
    let secured = connector.connect(name, socket).await;
    secured.map(greeting::wire).map_err(|error| match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(why)) => Failure::Refused(trust.distrust(why)),
        _ => Failure::Cut(format!("TLS failed: {}", greeting::cause(&error))),
    })
}

impl Ssh {
    fn start(mut command: Command) -> io::Result<(Wire, Self)> {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        let mut child = command.spawn()?;
        let pipes = child.stdout.take().zip(child.stdin.take()).zip(child.stderr.take());
        let ((input, output), mut errors) = pipes.ok_or(io::ErrorKind::BrokenPipe)?;
        let complaint = tokio::spawn(async move {
            let mut said = Vec::new();
            while let Ok(1..) = errors.read_buf(&mut said).await {
                said.drain(..said.len().saturating_sub(COMPLAINT_BYTES));
            }
            said
        });
        Ok((greeting::wire(tokio::io::join(input, output)), Self(child, complaint)))
    }

    /// Why it has ended, if it has.
    pub async fn complaint(mut self) -> Option<String> {
        let (status, said) = tokio::time::timeout(LINGER, async { (self.0.wait().await, self.1.await) }).await.ok()?;
        let (status, said) = (status.ok()?, String::from_utf8_lossy(&said.ok()?).into_owned());
        let last = said.lines().map(str::trim).rfind(|line| !line.is_empty());
        let words = last.map_or_else(|| format!("ssh {}", apart::ending(status)), str::to_owned);
        let way_out = "; if Cinnabar is not on the PATH there, name it with --remote-binary";
        Some(words + if status.code() == Some(NOT_FOUND) { way_out } else { "" })
    }
}
