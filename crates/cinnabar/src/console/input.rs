//! Standard input as lines of JSON, read and parsed by a thread of its own.

use std::{io, thread};

use cinnabar_runner::rpc::{Line, read_line};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

/// At the end of input the channel closes, and `ended` is cancelled. It holds one line, since a line can be 32 MiB.
pub fn lines(ended: CancellationToken) -> io::Result<mpsc::Receiver<Line>> {
    let (sender, lines) = mpsc::channel(1);
    thread::Builder::new().spawn(move || {
        let mut input = io::stdin().lock();
        while let Ok(Some(line)) = read_line(&mut input)
            && sender.blocking_send(line).is_ok()
        {}
        ended.cancel();
    })?;
    Ok(lines)
}
