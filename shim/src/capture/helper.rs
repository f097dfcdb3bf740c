//! Copies a large write into the pool on a free core while the program's thread is in the real `H5Dwrite`.
//!
//! Both threads take slices from one counter, so the program never waits for a helper that has not started.

use super::cursor::Cursor;
use h5shim_feed::pool::{Lease, Pool};
use std::cell::UnsafeCell;
use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};

/// Below this, waking the helper costs about as much as the copy.
pub const WORTH_HELPING: usize = 512 << 10;
const SLICE: usize = 128 << 10;
/// The helper ends after so many idle seconds, and leaves the program with the threads that it had.
const LINGER: i64 = 2;

struct Job {
    cursor: Cursor,
    pool: Arc<Pool>,
    to: usize,
    len: usize,
    next: AtomicUsize,
    done: AtomicUsize,
}

impl Job {
    fn work(&self) {
        let (mut cursor, mut at) = (self.cursor.clone(), 0);
        while let start = self.next.fetch_add(SLICE, Relaxed)
            && start < self.len
        {
            let len = SLICE.min(self.len - start);
            cursor.skip(start - at);
            // SAFETY: the slice is this thread's alone, and the lease lives until every slice is done.
            let slice = unsafe { std::slice::from_raw_parts_mut((self.to + start) as *mut u8, len) };
            self.pool.warm_up(slice);
            cursor.fill_pool(slice);
            at = start + len;
            self.done.fetch_add(len, Release);
        }
    }
}

struct Semaphore(UnsafeCell<[u64; 4]>);

// SAFETY: only `sem_` functions touch it.
unsafe impl Sync for Semaphore {}

/// Zeros are glibc's private semaphore at 0.
static POSTED: Semaphore = Semaphore(UnsafeCell::new([0; 4]));
static JOB: AtomicPtr<Job> = AtomicPtr::new(ptr::null_mut());
static IS_RUNNING: AtomicBool = AtomicBool::new(false);

fn swap_job(job: Option<Arc<Job>>) -> Option<Arc<Job>> {
    let old = JOB.swap(job.map_or(ptr::null_mut(), |job| Arc::into_raw(job).cast_mut()), AcqRel);
    // SAFETY: `JOB` holds nothing but what `into_raw` gave, and the swap took it.
    (!old.is_null()).then(|| unsafe { Arc::from_raw(old) })
}

extern "C" fn help(_: *mut c_void) -> *mut c_void {
    // SAFETY: calls on the static semaphore and a local deadline.
    while unsafe {
        libc::sem_timedwait(
            POSTED.0.get().cast(),
            &libc::timespec { tv_sec: libc::time(ptr::null_mut()) + LINGER, tv_nsec: 0 },
        )
    } == 0
    {
        if let Some(job) = swap_job(None) {
            crate::guard::shielded(|| job.work());
        }
    }
    IS_RUNNING.store(false, Release);
    ptr::null_mut()
}

/// Not with `std::thread`, which needs thread-locals of the calling thread that may already be gone.
fn start_thread() -> bool {
    // SAFETY: calls on local values; the mask is put back. The thread inherits the mask that blocks every signal.
    unsafe {
        let (mut all, mut before, mut thread) = (std::mem::zeroed(), std::mem::zeroed(), 0);
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        let started = libc::pthread_create(&mut thread, ptr::null(), help, ptr::null_mut()) == 0;
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, ptr::null_mut());
        started && libc::pthread_detach(thread) == 0
    }
}

/// Whether this thread may run on more than one core.
pub fn is_available() -> bool {
    // SAFETY: the kernel fills a local set.
    unsafe {
        let mut cores = std::mem::zeroed();
        libc::sched_getaffinity(0, size_of_val(&cores), &mut cores) == 0 && libc::CPU_COUNT(&cores) > 1
    }
}

/// A copy in progress. Dropping it waits for the helper to let go of both buffers.
pub struct Copying {
    job: Arc<Job>,
    lease: Option<Lease>,
}

impl Copying {
    pub fn start(cursor: Cursor, mut lease: Lease) -> Copying {
        let job = Arc::new(Job {
            cursor,
            pool: lease.pool().clone(),
            to: lease.as_mut_ptr() as usize,
            len: lease.len(),
            next: 0.into(),
            done: 0.into(),
        });
        swap_job(Some(job.clone()));
        if !IS_RUNNING.swap(true, Acquire) && !start_thread() {
            IS_RUNNING.store(false, Release);
        }
        // SAFETY: a call on the static semaphore.
        unsafe { libc::sem_post(POSTED.0.get().cast()) };
        Copying { job, lease: Some(lease) }
    }

    /// Does what is left.
    pub fn finish(mut self) -> Lease {
        self.job.work();
        self.lease.take().expect("the lease is taken only here")
    }
}

impl Drop for Copying {
    fn drop(&mut self) {
        let taken = self.job.next.swap(self.job.len, Relaxed).min(self.job.len);
        while self.job.done.load(Acquire) < taken && !crate::mode::any(crate::mode::BROKEN) {
            std::thread::yield_now();
        }
    }
}

/// In a forked child, which has no helper.
pub fn reset() {
    JOB.store(ptr::null_mut(), Relaxed);
    IS_RUNNING.store(false, Relaxed);
}
