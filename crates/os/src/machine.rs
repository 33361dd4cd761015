//! How much memory and disk there is.

use std::{fs, path::Path, process::Command};

/// In bytes: the machine's, or a container's limit if that is lower.
pub fn memory() -> Option<u64> {
    if cfg!(target_os = "macos") {
        let printed = Command::new("/usr/sbin/sysctl").args(["-n", "hw.memsize"]).output().ok()?.stdout;
        return str::from_utf8(&printed).ok()?.trim().parse().ok();
    }
    let facts = fs::read_to_string("/proc/meminfo").ok()?;
    let kibibytes: u64 = facts.split_once("MemTotal:")?.1.split_whitespace().next()?.parse().ok()?;
    let limits = ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"].into_iter();
    limits.filter_map(|path| fs::read_to_string(path).ok()?.trim().parse().ok()).chain([kibibytes * 1024]).min()
}

/// The bytes that could be written at `path`, which need not exist yet.
pub fn free_space(path: &Path) -> Option<u64> {
    let disk = path.ancestors().find_map(|place| rustix::fs::statvfs(place).ok())?;
    Some(disk.f_bavail.saturating_mul(disk.f_frsize))
}

/// Hands freed memory back to the system. Glibc would keep all that lies below anything still in use.
pub fn release_memory() {
    // It caches seven freed blocks of each small size for this thread, and each holds on to a page of its own. Fresh
    // ones take their place, which lie together since each is cut from the start of a large gap.
    for size in (24..=1032).step_by(16) {
        let block = |room| {
            let mut block = std::hint::black_box(Vec::<u8>::with_capacity(room));
            block.shrink_to(size);
            block
        };
        let (cached, fresh) = ([size; 7].map(block), [64 * 1024; 7].map(block));
        drop(std::hint::black_box((fresh, cached)));
    }
    tokio::task::spawn_blocking(trim);
}

/// Has later threads share the heaps that there are. Glibc would make eight for each core, and under a busy crew each
/// fills with gaps that it cannot hand back.
pub fn share_heaps() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    #[expect(unsafe_code, reason = "no crate wraps it")]
    // SAFETY: it takes no pointer, and sets the limit under the allocator's own lock.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 2);
    }
}

fn trim() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    #[expect(unsafe_code, reason = "no crate wraps it")]
    // SAFETY: it takes no pointer, and locks each arena that it trims.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// The same text for all processes that see the same process ids: those of one container, since one boot.
pub fn process_space() -> Option<String> {
    let (boot, namespace) = (fs::read_to_string("/proc/sys/kernel/random/boot_id"), fs::read_link("/proc/self/ns/pid"));
    Some(format!("{} {}", boot.ok()?.trim(), namespace.ok()?.display()))
}

/// Whether any user's process has this id.
pub fn has_process(id: i32) -> bool {
    let id = rustix::process::Pid::from_raw(id.max(0));
    id.is_some_and(|id| rustix::process::test_kill_process(id) != Err(rustix::io::Errno::SRCH))
}
