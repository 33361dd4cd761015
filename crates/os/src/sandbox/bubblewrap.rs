//! A policy as the arguments of bubblewrap: a mount for each path, and namespaces for processes and the network.

use std::{collections::BTreeMap, path::Path, process::Command};

use super::{
    Policy,
    policy::{Right, is_real},
};

pub fn command(bwrap: &Path, policy: &Policy, program: &str) -> Command {
    let mut command = Command::new(bwrap);
    command.args(["--unshare-pid", "--unshare-ipc"]).args((!policy.network).then_some("--unshare-net"));
    if rustix::process::geteuid().is_root() {
        // Root keeps only what it needs in a project that another user owns.
        command.args(["--cap-drop", "ALL"]);
        command.args(["CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_FOWNER"].into_iter().flat_map(|kept| ["--cap-add", kept]));
    }
    command.args(["--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"]);
    let layers = policy.layers(is_real);
    // A mount point cannot be renamed.
    let pins = layers.0.iter().flat_map(|(path, _)| layers.way_to(path)).map(|folder| (folder, Right::Write));
    let mounts: BTreeMap<&Path, Right> = pins.chain(layers.0.iter().map(|(path, right)| (&**path, *right))).collect();
    let mut emptied = Vec::new();
    for (path, right) in mounts {
        match right {
            Right::Write => command.arg("--bind").args([path, path]),
            Right::Read => command.arg("--ro-bind").args([path, path]),
            Right::Nothing if path.is_dir() => {
                emptied.push(path);
                command.arg("--tmpfs").arg(path)
            }
            // Devices do not work on such a mount, so opening it is refused.
            Right::Nothing => command.args(["--ro-bind", "/dev/null"]).arg(path),
        };
    }
    for file in policy.veiled.iter().filter(|file| layers.around(file) != Right::Nothing && is_real(file)) {
        command.args(["--ro-bind", "/dev/null"]).arg(file);
    }
    // Last, since what shows through them needs a mount point there.
    for folder in emptied {
        command.arg("--remount-ro").arg(folder);
    }
    command.args(["--", program]);
    command
}
