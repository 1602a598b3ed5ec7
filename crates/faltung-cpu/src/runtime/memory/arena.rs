//! Large blocks, cut from regions that stay mapped.
//!
//! A fresh page costs more than an elementwise operation on it, and system allocators hand large
//! blocks back to the kernel at once. Here a request takes the first gap that fits and a freed
//! block merges with its neighbours, so a loop settles on the same pages even when its sizes vary.
//! Once no block has been taken or freed for a while, a thread returns the unused pages.

use std::alloc::{Layout, alloc, dealloc};
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use crate::runtime::fork;

const HUGE_PAGE: usize = 2 << 20;
/// Pages that are never touched cost nothing, and large regions leave fewer useless ends.
const MIN_REGION: usize = if cfg!(target_pointer_width = "64") { 256 << 20 } else { 16 << 20 };
/// Regions that hold no block are kept up to this many bytes in all.
const MAX_IDLE: usize = 4 * MIN_REGION;
/// With fewer unused bytes than this, no thread is started to return them.
const MIN_TRIM: usize = 32 << 20;
/// Unused pages are returned between one and two of these after the arena's last use.
const IDLE_TIME: Duration = Duration::from_millis(750);

static ARENA: Mutex<Arena> = Mutex::new(Arena { regions: Vec::new(), in_use: 0, peak: 0, uses: 0 });
static HAS_TRIMMER: AtomicBool = AtomicBool::new(false);

struct Arena {
    regions: Vec<Region>,
    /// The bytes of all blocks: now, and at most since unused pages were last returned.
    in_use: usize,
    peak: usize,
    /// How many blocks have been taken and freed.
    uses: u64,
}

struct Region {
    start: NonNull<u8>,
    layout: Layout,
    /// The free bytes, in ascending order. No two gaps touch.
    gaps: Vec<Range<usize>>,
}

// SAFETY: a region owns its memory, which belongs to no thread.
unsafe impl Send for Region {}

impl Region {
    fn new(bytes: usize) -> Option<Region> {
        let size = bytes.checked_next_multiple_of(HUGE_PAGE)?;
        let layout = Layout::from_size_align(size, HUGE_PAGE).ok()?;
        // SAFETY: the size is not zero.
        let start = NonNull::new(unsafe { alloc(layout) })?;
        // SAFETY: the range was just allocated, and this advice does not change its contents.
        #[cfg(target_os = "linux")]
        unsafe {
            libc::madvise(start.as_ptr().cast(), size, libc::MADV_HUGEPAGE);
        }
        Some(Region { start, layout, gaps: std::iter::once(0..size).collect() })
    }

    fn is_idle(&self) -> bool {
        self.gaps.first().is_some_and(|gap| gap.len() == self.layout.size())
    }

    fn offset_of(&self, block: NonNull<u8>) -> Option<usize> {
        let offset = block.addr().get().wrapping_sub(self.start.addr().get());
        (offset < self.layout.size()).then_some(offset)
    }

    fn take(&mut self, bytes: usize) -> Option<NonNull<u8>> {
        let index = self.gaps.iter().position(|gap| gap.len() >= bytes)?;
        let offset = self.gaps[index].start;
        self.gaps[index].start += bytes;
        if self.gaps[index].is_empty() {
            self.gaps.remove(index);
        }
        // SAFETY: a gap lies inside the region.
        Some(unsafe { self.start.add(offset) })
    }

    fn give_back(&mut self, mut gap: Range<usize>) {
        let index = self.gaps.partition_point(|other| other.start < gap.start);
        if self.gaps.get(index).is_some_and(|next| next.start == gap.end) {
            gap.end = self.gaps.remove(index).end;
        }
        match self.gaps[..index].last_mut() {
            Some(previous) if previous.end == gap.start => previous.end = gap.end,
            _ => self.gaps.insert(index, gap),
        }
    }

    /// Returns the huge pages that lie wholly in gaps to the system. They stay mapped.
    fn discard_gaps(&self) {
        #[cfg(unix)]
        for gap in &self.gaps {
            let pages = gap.start.next_multiple_of(HUGE_PAGE)..gap.end / HUGE_PAGE * HUGE_PAGE;
            // SAFETY: the pages lie in a gap, whose contents nobody reads.
            unsafe {
                let start = self.start.as_ptr().wrapping_add(pages.start);
                libc::madvise(start.cast(), pages.len(), libc::MADV_DONTNEED);
            }
        }
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        // SAFETY: `new` allocated this memory with this layout.
        unsafe { dealloc(self.start.as_ptr(), self.layout) }
    }
}

impl Arena {
    fn take(&mut self, bytes: usize) -> Option<NonNull<u8>> {
        let regions = &mut self.regions;
        let block = regions.iter_mut().find_map(|region| region.take(bytes)).or_else(|| {
            regions.retain(|region| !region.is_idle());
            // Under a limit on address space, the request may fit where a usual region does not.
            regions.push(Region::new(bytes.max(MIN_REGION)).or_else(|| Region::new(bytes))?);
            regions.last_mut()?.take(bytes)
        })?;
        self.in_use += bytes;
        self.peak = self.peak.max(self.in_use);
        self.uses += 1;
        Some(block)
    }

    fn give_back(&mut self, block: NonNull<u8>, bytes: usize) {
        let regions = &mut self.regions;
        let (index, offset) = (regions.iter().enumerate())
            .find_map(|(index, region)| Some((index, region.offset_of(block)?)))
            .expect("a block comes from a region");
        regions[index].give_back(offset..offset + bytes);
        let idle = regions.iter().filter(|region| region.is_idle());
        let idle_sizes = idle.map(|region| region.layout.size());
        if regions[index].is_idle() && idle_sizes.sum::<usize>() > MAX_IDLE {
            regions.remove(index);
        }
        self.in_use -= bytes;
        self.uses += 1;
    }

    fn trim(&mut self) {
        self.regions.retain(|region| !region.is_idle());
        self.regions.iter().for_each(Region::discard_gaps);
        self.peak = self.in_use;
    }
}

/// The bytes that the process's tensors, packed weights and working memory take now, but for blocks
/// under 16 KiB.
pub fn memory_in_use() -> usize {
    fork::locked(&ARENA, |arena| arena.in_use)
}

/// The most that [`memory_in_use`] has been since unused pages were last returned to the system.
#[doc(hidden)]
pub fn peak_memory() -> usize {
    fork::locked(&ARENA, |arena| arena.peak)
}

/// A block of `bytes`, which must be a multiple of the alignment that all blocks need.
pub(super) fn allocate(bytes: usize) -> Option<NonNull<u8>> {
    fork::locked(&ARENA, |arena| arena.take(bytes))
}

/// # Safety
/// `allocate(bytes)` returned `block`, and it is no longer used.
pub(super) unsafe fn free(block: NonNull<u8>, bytes: usize) {
    let needs_trimmer = fork::locked(&ARENA, |arena| {
        arena.give_back(block, bytes);
        arena.peak - arena.in_use >= MIN_TRIM && !HAS_TRIMMER.swap(true, Relaxed)
    });
    if needs_trimmer {
        // Where there are no threads, the pages stay until `trim` is called.
        let builder = std::thread::Builder::new().name("faltung memory".into());
        _ = builder.stack_size(64 << 10).spawn(trim_when_idle);
    }
}

/// Returns all unused pages to the system.
pub(super) fn trim() {
    fork::locked(&ARENA, Arena::trim);
}

fn trim_when_idle() {
    let mut seen = None;
    let mut try_to_trim = |arena: &mut Arena| {
        let is_idle = seen.replace(arena.uses) == Some(arena.uses);
        if is_idle {
            arena.trim();
            HAS_TRIMMER.store(false, Relaxed);
        }
        is_idle
    };
    while !fork::locked(&ARENA, &mut try_to_trim) {
        std::thread::sleep(IDLE_TIME);
    }
}

/// Lets a child process, which has inherited no threads, start a trimmer of its own.
#[cfg(unix)]
pub(in crate::runtime) fn forget_trimmer() {
    HAS_TRIMMER.store(false, Relaxed);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gaps_merge_in_whatever_order_blocks_come_back() {
        for order in [[0, 1, 2, 3], [3, 2, 1, 0], [1, 3, 0, 2], [2, 0, 3, 1]] {
            let (mut region, size) = (Region::new(HUGE_PAGE).unwrap(), HUGE_PAGE / 4);
            let blocks = [(); 4].map(|()| region.take(size).unwrap());
            assert_eq!(region.take(64), None);
            for block in order.map(|index| blocks[index]) {
                assert!(!region.is_idle());
                let offset = region.offset_of(block).unwrap();
                region.give_back(offset..offset + size);
            }
            assert_eq!(region.take(HUGE_PAGE), Some(blocks[0]));
        }
    }
}
