//! The far end of `ssh://`. The login has shown who the client is, so there is no token.
//!
//! The process of a visit's first login keeps the visit. Those of later logins pass their connection on to it.

use std::{io, sync::Arc};

use cinnabar_os::socket::{Listener, Socket};
use tokio::io::copy;

use crate::{
    Gateway,
    greeting::{self, Greeting, Welcome, Wire},
};

impl Gateway {
    /// Returns when this process has no more part in the visit.
    pub async fn serve_login(self: &Arc<Self>, owner: &str, login: Socket) -> io::Result<()> {
        let Some((greeting, wire)) = greet(login).await else { return Ok(()) };
        let path = self.host.sockets.folder().join(format!("{}.visit", greeting.visit));
        if let Ok(mut keeper) = Socket::connect(&path).await {
            greeting::write_line(&mut keeper, &greeting).await?;
            let ((mut input, mut output), (mut answers, mut requests)) = (tokio::io::split(wire), keeper.split());
            return tokio::select! {
                ended = copy(&mut input, &mut requests) => ended.map(drop),
                ended = copy(&mut answers, &mut output) => ended.map(drop),
            };
        }
        let listener = Listener::bind(path)?;
        self.receive(owner.to_owned(), greeting, wire).await;
        let returns = async {
            loop {
                if let Some((greeting, wire)) = greet(listener.accept().await).await {
                    self.receive(owner.to_owned(), greeting, wire).await;
                }
            }
        };
        tokio::select! {
            never = returns => never,
            () = self.deserted() => Ok(()),
        }
    }
}

async fn greet(socket: Socket) -> Option<(Greeting, Wire)> {
    let mut wire = greeting::wire(socket);
    match Greeting::read(&mut wire).await {
        Ok(greeting) => Some((greeting, wire)),
        Err(why) => {
            Welcome::Refused(why).turn_away(&mut wire).await;
            None
        }
    }
}
