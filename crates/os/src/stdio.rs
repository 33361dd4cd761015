//! Standard input and output as one socket, whatever kind of file they are.

use std::{
    io::{self, Read, Write},
    net::Shutdown,
    os::unix::net::UnixStream,
    thread,
};

use tokio::sync::oneshot;

use crate::{socket::Socket, terminal};

/// The future ends once the socket is closed and all that it was given is written.
pub fn as_socket() -> io::Result<(Socket, impl Future<Output = ()>)> {
    let ((ours, input), (done, written)) = (UnixStream::pair()?, oneshot::channel::<()>());
    let output = input.try_clone()?;
    thread::Builder::new().spawn(move || {
        pass(io::stdin(), |bytes| (&input).write_all(bytes));
        input.shutdown(Shutdown::Write)
    })?;
    thread::Builder::new().spawn(move || {
        pass(&output, |bytes| terminal::write_out(bytes, None));
        drop(done);
        output.shutdown(Shutdown::Both)
    })?;
    ours.set_nonblocking(true)?;
    Ok((Socket::from_std(ours)?, async { written.await.unwrap_or_default() }))
}

/// Not `io::copy`, whose splice holds a pipe's lock while it waits for a socket.
fn pass(mut source: impl Read, sink: impl Fn(&[u8]) -> io::Result<()>) {
    let mut bytes = vec![0; 16 * 1024];
    loop {
        match source.read(&mut bytes) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Ok(len @ 1..) if sink(&bytes[..len]).is_ok() => {}
            _ => return,
        }
    }
}
