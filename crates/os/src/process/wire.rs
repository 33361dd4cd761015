//! The one message that a runner sends its reaper: "start a shell on these descriptors".

use std::{
    io::{self, IoSlice, IoSliceMut},
    mem::MaybeUninit,
    os::fd::{AsFd, OwnedFd},
};

use rustix::{
    io::{FdFlags, retry_on_intr},
    net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags},
};

/// The far ends of a shell's channels.
pub struct Ends {
    /// Brings the command, and takes the folder in which it ended.
    pub control: OwnedFd,
    /// Takes standard output and standard error.
    pub output: OwnedFd,
    /// Takes two numbers from the reaper: the process id (or minus the error number), then the wait status.
    pub status: OwnedFd,
}

const SPACE: usize = rustix::cmsg_space!(ScmRights(3));

pub fn send(socket: impl AsFd, ends: &Ends) -> io::Result<()> {
    let descriptors = [ends.control.as_fd(), ends.output.as_fd(), ends.status.as_fd()];
    let mut space = [MaybeUninit::uninit(); SPACE];
    let mut rights = SendAncillaryBuffer::new(&mut space);
    rights.push(SendAncillaryMessage::ScmRights(&descriptors));
    retry_on_intr(|| rustix::net::sendmsg(&socket, &[IoSlice::new(&[1])], &mut rights, SendFlags::empty()))?;
    Ok(())
}

/// The next request, or `None` once the runner has gone.
pub fn receive(socket: impl AsFd) -> io::Result<Option<Ends>> {
    let mut space = [MaybeUninit::uninit(); SPACE];
    let mut rights = RecvAncillaryBuffer::new(&mut space);
    retry_on_intr(|| rustix::net::recvmsg(&socket, &mut [IoSliceMut::new(&mut [0])], &mut rights, RecvFlags::empty()))?;
    let Some(RecvAncillaryMessage::ScmRights(mut received)) = rights.drain().next() else { return Ok(None) };
    let mut next = || {
        let descriptor = received.next().ok_or_else(|| io::Error::other("a descriptor was lost"))?;
        rustix::io::fcntl_setfd(&descriptor, FdFlags::CLOEXEC)?;
        io::Result::Ok(descriptor)
    };
    Ok(Some(Ends { control: next()?, output: next()?, status: next()? }))
}
