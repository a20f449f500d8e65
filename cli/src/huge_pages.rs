//! Whether the kernel may back this process with huge pages. They speed up long work, but each is
//! zeroed whole on its first use, which would be half of a small tick's time and memory.

use std::time::Duration;

/// A small tick is done by then.
const BRIEF: Duration = Duration::from_millis(80);

pub fn decline() {
    set_declined(true);
}

pub fn decline_while_brief() {
    decline();
    // Without the thread they stay declined, which is only slower.
    let _ = std::thread::Builder::new().spawn(|| {
        std::thread::sleep(BRIEF);
        set_declined(false);
    });
}

#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
fn set_declined(declined: bool) {
    let flag: libc::c_ulong = declined.into();
    let unused: libc::c_ulong = 0;
    // SAFETY: this option takes only integers, and changes the contents of no memory.
    unsafe { libc::prctl(libc::PR_SET_THP_DISABLE, flag, unused, unused, unused) };
}

#[cfg(not(target_os = "linux"))]
fn set_declined(_: bool) {}
