//! The one message that a runner sends its reaper: "start a shell on these descriptors, confined like this".

use std::{
    ffi::OsStr,
    io::{self, IoSlice, IoSliceMut, Read, Write},
    mem::MaybeUninit,
    os::{
        fd::{AsFd, OwnedFd},
        unix::{ffi::OsStrExt, net::UnixStream},
    },
    path::{Path, PathBuf},
};

use rustix::{
    io::{FdFlags, retry_on_intr},
    net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags},
};

use crate::sandbox::{Backend, Confinement, Policy};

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

pub fn send(mut socket: &UnixStream, ends: &Ends, confinement: Option<&Confinement>) -> io::Result<()> {
    let descriptors = [ends.control.as_fd(), ends.output.as_fd(), ends.status.as_fd()];
    let mut space = [MaybeUninit::uninit(); SPACE];
    let mut rights = SendAncillaryBuffer::new(&mut space);
    rights.push(SendAncillaryMessage::ScmRights(&descriptors));
    let packed = confinement.map(pack).unwrap_or_default();
    let len = packed.len().to_ne_bytes();
    retry_on_intr(|| rustix::net::sendmsg(socket, &[IoSlice::new(&len)], &mut rights, SendFlags::empty()))?;
    socket.write_all(&packed)
}

/// The next request, or `None` once the runner has gone.
pub fn receive(mut socket: &UnixStream) -> io::Result<Option<(Ends, Option<Confinement>)>> {
    let mut space = [MaybeUninit::uninit(); SPACE];
    let mut rights = RecvAncillaryBuffer::new(&mut space);
    let mut len = [0; size_of::<usize>()];
    retry_on_intr(|| rustix::net::recvmsg(socket, &mut [IoSliceMut::new(&mut len)], &mut rights, RecvFlags::empty()))?;
    let Some(RecvAncillaryMessage::ScmRights(mut received)) = rights.drain().next() else { return Ok(None) };
    let mut next = || {
        let descriptor = received.next().ok_or_else(|| io::Error::other("a descriptor was lost"))?;
        rustix::io::fcntl_setfd(&descriptor, FdFlags::CLOEXEC)?;
        io::Result::Ok(descriptor)
    };
    let ends = Ends { control: next()?, output: next()?, status: next()? };
    let mut packed = vec![0; usize::from_ne_bytes(len)];
    socket.read_exact(&mut packed)?;
    Ok(Some((ends, (!packed.is_empty()).then(|| unpack(&packed)).transpose()?)))
}

/// Each word is a letter, a path and a NUL.
pub fn pack(Confinement { backend, policy }: &Confinement) -> Vec<u8> {
    let Policy { writable, read_only, protected, hidden, veiled, network, temp } = policy;
    let none = Path::new("");
    let mut words = vec![match backend {
        Backend::Bubblewrap(bwrap) => (b'B', &**bwrap),
        Backend::Landlock => (b'L', none),
        Backend::Seatbelt => (b'S', none),
    }];
    words.extend(network.then_some((b'n', none)));
    let lists = [
        (b'w', &writable[..]),
        (b'r', read_only),
        (b'p', protected),
        (b'h', hidden),
        (b'v', veiled),
        (b't', temp.as_slice()),
    ];
    words.extend(lists.into_iter().flat_map(|(letter, paths)| paths.iter().map(move |path| (letter, &**path))));
    // No file has a NUL in its name, and one here would start a word of its own.
    words.retain(|(_, path)| !path.as_os_str().as_bytes().contains(&0));
    words.into_iter().flat_map(|(letter, path)| [&[letter], path.as_os_str().as_bytes(), &[0]].concat()).collect()
}

pub fn unpack(packed: &[u8]) -> io::Result<Confinement> {
    let (mut backend, mut policy) = (None, Policy::default());
    for (letter, path) in packed.split(|&byte| byte == 0).filter_map(<[u8]>::split_first) {
        let path = PathBuf::from(OsStr::from_bytes(path));
        match letter {
            b'B' => backend = Some(Backend::Bubblewrap(path)),
            b'L' => backend = Some(Backend::Landlock),
            b'S' => backend = Some(Backend::Seatbelt),
            b'n' => policy.network = true,
            b'w' => policy.writable.push(path),
            b'r' => policy.read_only.push(path),
            b'p' => policy.protected.push(path),
            b'h' => policy.hidden.push(path),
            b'v' => policy.veiled.push(path),
            b't' => policy.temp = Some(path),
            _ => return Err(io::ErrorKind::InvalidData.into()),
        }
    }
    Ok(Confinement { backend: backend.ok_or(io::ErrorKind::InvalidData)?, policy })
}
