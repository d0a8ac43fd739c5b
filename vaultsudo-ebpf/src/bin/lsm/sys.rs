//! Every map, raw pointer and helper call. The verifier checks each of them again at load.

use core::ffi::c_void;
use core::intrinsics::{AtomicOrdering, atomic_xadd};
use core::ptr::{from_mut, from_ref};

use aya_ebpf::bindings::BPF_F_NO_PREALLOC;
use aya_ebpf::btf_maps::{Array, HashMap, LpmTrie, RingBuf};
use aya_ebpf::helpers::generated as helpers;
use aya_ebpf::macros::btf_map;
use aya_ebpf::programs::LsmContext;

use crate::layouts::{FIELDS, Field, Key, Member, NAME_BYTES, Report, Terms};

/// Has room for a [`Key::name`] and the longest name in front of it.
const WINDOW_BYTES: usize = 2048;
/// The most folders that a file may be in.
const DEPTH: u32 = 1 << 20;
/// FUSE's limit on one name, which is the highest.
const COMPONENT_BYTES: usize = 1024;

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

/// The loader fills this in and freezes it.
#[unsafe(no_mangle)]
static OFFSETS: [u32; FIELDS.len()] = [0; FIELDS.len()];

/// By cgroup id.
#[btf_map]
static MEMBERS: HashMap<u64, Member, 4096, { BPF_F_NO_PREALLOC as usize }> = HashMap::new();

#[btf_map]
static ENTRIES: LpmTrie<Key, Terms, { 1 << 24 }> = LpmTrie::new();

#[btf_map]
static REPORTS: RingBuf<Report, { 1 << 17 }> = RingBuf::new();

/// A path, written from its end. One for each thread that is in a hook, and not for each
/// processor, because a hook can be preempted.
#[btf_map]
static WALKS: HashMap<u64, Walk, 256> = HashMap::new();

/// Stays zero.
#[btf_map]
static BLANK: Array<Walk, 1> = Array::new();

#[repr(C)]
struct Walk {
    /// Null once the root is reached.
    dentry: u64,
    start: u64,
    /// The tail is for the verifier, which adds the highest start to the greatest length.
    text: [u8; WINDOW_BYTES + COMPONENT_BYTES],
}

/// An address in the kernel. Where it cannot be read, its fields are zero.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Object(u64);

impl Object {
    #[inline(always)]
    pub fn argument(context: &LsmContext, index: usize) -> Self {
        Self(context.arg(index))
    }

    #[inline(always)]
    pub fn is_null(self) -> bool {
        self.0 == 0
    }

    #[inline(always)]
    pub fn plus(self, bytes: u32) -> Self {
        Self(self.0.wrapping_add(bytes.into()))
    }

    #[inline(always)]
    pub fn at(self, field: Field) -> Self {
        // SAFETY: reads a static. It is volatile so that the compiler does not assume the zero.
        self.plus(unsafe { from_ref(&OFFSETS[field as usize]).read_volatile() })
    }

    /// The object of which this is that field.
    #[inline(always)]
    pub fn holder(self, field: Field) -> Self {
        Self(self.0.wrapping_sub(Self(0).at(field).0))
    }

    #[inline(always)]
    pub fn read<T: From<u32>>(self, field: Field) -> T {
        let mut value = T::from(0);
        // SAFETY: `T` is an integer.
        unsafe { self.at(field).probe(from_mut(&mut value).cast(), size_of::<T>()) };
        value
    }

    #[inline(always)]
    pub fn follow(self, field: Field) -> Self {
        Self(self.read(field))
    }

    #[inline(always)]
    pub fn copy(self, length: u32, to: &mut [u8; NAME_BYTES]) -> bool {
        let length = opaque(length.into()) as usize;
        // SAFETY: there is room.
        length <= NAME_BYTES && unsafe { self.probe(to.as_mut_ptr(), length) }
    }

    #[inline(always)]
    pub fn starts_with<const N: usize>(self, text: [u8; N]) -> bool {
        let mut found = [0; N];
        // SAFETY: there is room.
        unsafe { self.probe(found.as_mut_ptr(), N) && (0..N).all(|at| found[at] == text[at]) }
    }

    /// # Safety
    /// `to` must have room for `length` bytes of any value.
    #[inline(always)]
    unsafe fn probe(self, to: *mut u8, length: usize) -> bool {
        // SAFETY: the helper checks the source, and the caller answers for the rest.
        unsafe { helpers::bpf_probe_read_kernel(to.cast(), length as u32, self.0 as _) == 0 }
    }
}

/// Keeps the compiler from checking one copy of a number and using another, which the verifier
/// would not know to be bounded.
#[inline(always)]
fn opaque(number: u64) -> u64 {
    // SAFETY: reads a local.
    unsafe { from_ref(&number).read_volatile() }
}

/// Writes a [`Key::name`].
#[inline(always)]
pub fn write_path(dentry: Object, name: &mut [u8; NAME_BYTES]) -> bool {
    // SAFETY: takes nothing.
    let thread = unsafe { helpers::bpf_get_current_pid_tgid() };
    if BLANK.get(0).is_none_or(|blank| WALKS.insert(thread, blank, 0).is_err()) {
        return false;
    }
    let Some(mut walk) = WALKS.get_ptr_mut(thread) else { return false };
    // SAFETY: only this thread has the entry, until it is removed below. `step` takes the address
    // of a pointer to a `Walk`, and the mask leaves room for a name.
    let is_whole = unsafe {
        ((*walk).dentry, (*walk).start) = (dentry.0, WINDOW_BYTES as u64 - 1);
        (*walk).text[WINDOW_BYTES - 1] = b'/';
        helpers::bpf_loop(DEPTH, step as _, (&raw mut walk).cast(), 0);
        let start = opaque((*walk).start) as usize & (WINDOW_BYTES - 1);
        let text = Object((&raw const (*walk).text).cast::<u8>().add(start) as u64);
        (*walk).dentry == 0 && text.probe(name.as_mut_ptr(), NAME_BYTES)
    };
    let _ = WALKS.remove(thread);
    is_whole
}

/// Puts one more name in front. Returns 1 to end the loop.
extern "C" fn step(_: u64, walk: *mut c_void) -> u64 {
    // SAFETY: see `write_path`.
    let walk = unsafe { &mut **walk.cast::<*mut Walk>() };
    let dentry = Object(walk.dentry);
    let parent = dentry.follow(Field::DentryParent);
    if parent.0 == dentry.0 {
        walk.dentry = 0;
        return 1;
    }
    let length = u64::from(dentry.read::<u32>(Field::DentryNameLength));
    if parent.is_null() || length >= COMPONENT_BYTES as u64 {
        return 1;
    }
    if length >= walk.start {
        // Only the front of a path counts, so the rest makes room.
        const END: usize = WINDOW_BYTES - NAME_BYTES;
        let text = walk.text.as_mut_ptr();
        let start = opaque(walk.start) as usize & (COMPONENT_BYTES - 1);
        // SAFETY: there is room, and the source ends before `END`.
        unsafe { Object(text.add(start) as u64).probe(text.add(END), NAME_BYTES) };
        walk.start = END as u64;
    }
    walk.start -= length + 1;
    walk.dentry = parent.0;
    let name = dentry.follow(Field::DentryName);
    let start = opaque(walk.start) as usize & (WINDOW_BYTES - 1);
    let length = opaque(length) as usize & (COMPONENT_BYTES - 1);
    walk.text[start] = b'/';
    // SAFETY: the masks keep it within the text.
    unsafe { name.probe(walk.text.as_mut_ptr().add(start + 1), length) };
    0
}

#[inline(always)]
pub fn own_member() -> Option<&'static mut Member> {
    // SAFETY: takes nothing.
    let member = MEMBERS.get_ptr_mut(unsafe { helpers::bpf_get_current_cgroup_id() })?;
    // SAFETY: it is valid while the program runs. Other processors may write a field meanwhile,
    // but each is one aligned word that means something alone.
    Some(unsafe { &mut *member })
}

#[inline(always)]
pub fn member(cgroup: u64) -> Option<&'static Member> {
    // SAFETY: as for `own_member`.
    unsafe { MEMBERS.get(cgroup) }
}

/// aya's key for a trie, but aligned, so that it can be edited in place. The stack has no room
/// for a copy.
#[repr(C)]
pub struct Query {
    pub bits: u32,
    pub key: Key,
}

#[inline(always)]
pub fn terms(query: &Query) -> Option<&'static Terms> {
    // SAFETY: the two types have the same fields at the same offsets.
    ENTRIES.get(unsafe { &*from_ref(query).cast() })
}

/// False if the ring is full.
#[inline(always)]
pub fn report(key: &Key, supervises: bool) -> bool {
    let Some(mut entry) = REPORTS.reserve(0) else { return false };
    let report = entry.as_mut_ptr();
    // SAFETY: fills each field of the reserved report in place, with its own size.
    unsafe {
        Object(from_ref(key) as u64).probe((&raw mut (*report).key).cast(), size_of::<Key>());
        helpers::bpf_get_current_comm((&raw mut (*report).command).cast(), 16);
        (*report).pid = (helpers::bpf_get_current_pid_tgid() >> 32) as u32;
        (*report).supervises = supervises.into();
    }
    entry.submit(0);
    true
}

#[inline(always)]
pub fn count(counter: &mut u64) {
    // SAFETY: the word is aligned.
    unsafe { atomic_xadd::<u64, u64, { AtomicOrdering::Relaxed }>(counter, 1) };
}

#[inline(always)]
pub fn now_ms() -> u64 {
    // SAFETY: takes nothing.
    unsafe { helpers::bpf_ktime_get_boot_ns() / 1_000_000 }
}
